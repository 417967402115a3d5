package resolve

import (
	"bytes"
	"slices"

	"github.com/netreap/netreap/pkg/policy"
)

// Overlap returns a step for the endpoints to enforce before step, or an empty one if none is needed.
//
// The agent updates each endpoint at its own moment. So when a refusal moves
// from a caller's egress rules to the receiver's ingress rules, or back, neither
// may hold for that moment. With the old and the new rules together, both do.
//
// The two together would let a connection through that one side allows only
// before and the other only after. So a step that may have such a connection
// gets no overlap, unless it drops an explicit deny.
func Overlap(step policy.Step, enforced func(id string) policy.Record) (overlap policy.Step) {
	var before, after []policy.Record
	for _, record := range step.Set {
		after = append(after, record)
		if old := enforced(record.ID); old.Rules != nil {
			before = append(before, old)
		}
	}
	for _, id := range step.Remove {
		before = append(before, enforced(id))
	}
	if len(before) == 0 || len(after) == 0 || !mention(before, after, `"ingress`) || !mention(before, after, `"egress`) {
		return overlap
	}
	old, next := entriesOf(before), entriesOf(after)
	droppedIn, droppedOut := old.Without(next).Directions()
	addedIn, addedOut := next.Without(old).Directions()
	crosses := droppedIn.Governed && addedOut.Governed || droppedOut.Governed && addedIn.Governed
	widens := droppedIn.Allows && addedOut.Allows || droppedOut.Allows && addedIn.Allows
	if !crosses || widens && !droppedIn.Denies && !droppedOut.Denies {
		return overlap
	}
	for _, record := range after {
		own := decode(record.Rules)
		record.Rules = append(own, decode(enforced(record.ID).Rules).Without(own)...).JSON()
		overlap.Set = append(overlap.Set, record)
	}
	return overlap
}

// mention says whether any of the rules has word in its JSON. This cheap test spares most steps the decoding.
func mention(before, after []policy.Record, word string) bool {
	has := func(r policy.Record) bool { return bytes.Contains(r.Rules, []byte(word)) }
	return slices.ContainsFunc(before, has) || slices.ContainsFunc(after, has)
}

func entriesOf(records []policy.Record) (entries policy.Rules) {
	for _, record := range records {
		entries = append(entries, decode(record.Rules).Entries()...)
	}
	return entries
}
