package manage

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/flow/impact"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/catalog"
)

// forecast is what a plan would do to the recorded connections.
type forecast struct {
	flow.Coverage
	// Kinds counts the kinds of connection that were judged.
	Kinds  int          `json:"kinds"`
	Cuts   []impact.Cut `json:"cuts"`
	Doubts []string     `json:"doubts,omitempty"`

	recorded      *recorded
	before, after *impact.Verdicts
}

// forecast judges the recorded connections before and after the plan. It returns nil for a cluster that records nothing.
func (s *Survey) forecast(ctx context.Context, policies *Policies, p catalog.Plan) (*forecast, error) {
	r, err := s.recorded(ctx)
	if err != nil || r.isOff() {
		return nil, err
	}
	if err := s.site(ctx, r, nil); err != nil {
		return nil, err
	}
	planned, err := s.plannedRules(r.stores.Cluster, policies, p)
	if err != nil {
		return nil, err
	}
	before := r.stored.Rules()
	after := maps.Clone(before)
	maps.Copy(after, planned)
	f := &forecast{Coverage: r.coverage, recorded: r, before: r.site.Under(before), after: r.site.Under(after)}
	f.Cuts = f.before.Cuts(f.after)
	for _, record := range r.site.Records {
		if record.Needed() {
			f.Kinds++
		}
	}
	for _, id := range slices.Sorted(maps.Keys(planned)) {
		if !bytes.Equal(beyondRecords(before[id]), beyondRecords(after[id])) {
			f.Doubts = append(f.Doubts, fmt.Sprintf("policy %q changes rules for nodes, or on single requests, which the records cannot judge", id))
		}
	}
	f.Doubts = append(f.Doubts, r.unknown...)
	return f, nil
}

// beyondRecords returns, as JSON, the parts of the rules that records cannot judge: those about nodes,
// authentication or single requests. A DNS rule that lets every name through is not among them.
func beyondRecords(rules policy.Rules) []byte {
	filters := func(p policy.PortRule) bool {
		l7 := cmp.Or(p.Rules, &policy.L7Rules{})
		return len(l7.HTTP)+len(l7.Kafka)+len(l7.L7)+len(p.ServerNames) > 0 || p.TerminatingTLS != nil ||
			len(l7.DNS) > 0 && !slices.Contains(l7.DNS, policy.FQDN{MatchPattern: "*"})
	}
	var beyond policy.Rules
	for _, rule := range rules {
		if rule.NodeSelector != nil {
			beyond = append(beyond, rule)
			continue
		}
		for _, e := range slices.Concat(rule.Ingress, rule.IngressDeny, rule.Egress, rule.EgressDeny) {
			if len(e.FromNodes)+len(e.ToNodes) > 0 || e.Authentication != nil || slices.ContainsFunc(e.ToPorts, filters) {
				beyond = append(beyond, policy.Rule{EndpointSelector: rule.EndpointSelector, Egress: []policy.Entry{e}})
			}
		}
	}
	return beyond.JSON()
}

// warnings says what the records may lack, and what they cannot judge.
func (f *forecast) warnings() []string { return append(f.Holes(f.Since), f.Doubts...) }

func (f *forecast) String() string {
	switch {
	case f == nil:
		return ""
	case f.Since.IsZero():
		return "\n" + watched(f.Coverage) + "\n"
	case len(f.Cuts) == 0:
		return fmt.Sprintf("\nThis cuts none of the %d recorded kinds of connection. %s\n", f.Kinds, watched(f.Coverage))
	}
	rows := cli.Table{{"ID", "FROM", "TO", "PORT", "COUNT", "LAST", "WHY"}}
	for _, c := range f.Cuts[:min(len(f.Cuts), accessLines)] {
		rows.Add(c.ID, c.From.String(), c.To.String(), c.PortText(), strconv.FormatUint(c.Count, 10), ago(c.Last), c.Why.String())
	}
	var text strings.Builder
	fmt.Fprintf(&text, "\nThis cuts %d of the %d recorded kinds of connection. %s\n%s", len(f.Cuts), f.Kinds, watched(f.Coverage), rows)
	if more := len(f.Cuts) - accessLines; more > 0 {
		fmt.Fprintf(&text, "and %d more: see -o json\n", more)
	}
	return text.String()
}
