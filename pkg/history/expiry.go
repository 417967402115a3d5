package history

import (
	"slices"
	"time"

	"github.com/netreap/netreap/pkg/keys"
)

// KeptAfterDeletion is the least time for which a history outlives its policy.
const KeptAfterDeletion = 30 * 24 * time.Hour

// Of returns a copy of the log that names its policy, so that it can expire.
func (l Log) Of(key string) Log {
	l = slices.Clone(l)
	for i := range l {
		l[i].Key = ""
	}
	if len(l) > 0 {
		l[len(l)-1].Key = key
	}
	return l
}

// Dormant says whether nothing has happened to the log for KeptAfterDeletion, and returns
// its policy's key. own is the key at which the log is stored. A log that does not
// name its policy is never dormant, since that policy may exist under any prefix.
func (l Log) Dormant(own string, now time.Time) (key string, ok bool) {
	if len(l) == 0 {
		return "", false
	}
	newest := l[len(l)-1]
	return newest.Key, newest.Key != "" && keys.History(newest.Key) == own &&
		now.Sub(newest.Time) >= KeptAfterDeletion && now.Sub(newest.Missed) >= KeptAfterDeletion
}

// Age returns what a Dormant log becomes, or nil if it has expired. changed says whether that needs a write.
func (l Log) Age(policyExists bool, now time.Time) (next Log, changed bool) {
	next = slices.Clone(l)
	newest := &next[len(next)-1]
	switch missed := !newest.Missed.IsZero(); {
	case policyExists:
		newest.Missed = time.Time{}
		return next, missed
	case missed || newest.Action == Delete:
		return nil, true
	default:
		// Nothing says when another tool deleted the policy, so the time starts now.
		newest.Missed = now.UTC().Truncate(time.Second)
		return next, true
	}
}
