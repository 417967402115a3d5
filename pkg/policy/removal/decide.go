// Package removal decides when a policy that its source no longer shows may
// stop being enforced. Decide is the rule, and Review finds the facts for it.
package removal

// Key is what a direct read says of a policy's key. A list cannot tell, since ACLs can filter it silently.
type Key int

// The answers of a direct read.
const (
	Absent Key = iota
	Hidden
	Present
)

// Store says whether a source's store is the one that the node had its policies from.
type Store int

// A store is New when it has been wiped or replaced.
const (
	Unknown Store = iota
	Known
	New
)

// Facts are what is known of one missing policy.
type Facts struct {
	Key Key
	// Recorded says that the history has its deletion by `netreap policy`.
	Recorded bool
	// Renamed says that the node now has the same key as a policy with another ID: the prefix has changed.
	Renamed bool
	// HeldBefore says that an earlier run of the operator held it.
	HeldBefore bool
	// Moved says that no source in use could hold its key: the settings have changed.
	Moved bool
	Store Store
	// Watched says that a running watch saw the deletion. Otherwise a new list lacked the key.
	Watched bool
	// Emptied says that its source had none of the node's policies left when it went.
	Emptied bool
	// Together counts the policies that went in the same update with no record of their deletion, itself included.
	Together int
}

// Decision is what becomes of a missing policy.
type Decision int

// Only Remove ends a policy at once.
const (
	// Remove is for what is certainly meant to go.
	Remove Decision = iota
	// Count is for another tool's deletion, which goes after a grace period unless too many do.
	Count
	// Hold is for what looks like an accident, and waits for `netreap confirm`.
	Hold
	// Keep is for a policy that may well exist.
	Keep
)

// Decide says what to do with a missing policy, and why.
func Decide(f Facts) (Decision, string) {
	switch {
	case f.Renamed:
		return Remove, "its key is now read under another name"
	case f.Key == Hidden:
		return Keep, "the credentials may no longer read it"
	case f.Key == Present:
		return Keep, "it exists, although the list lacks it"
	case f.Recorded:
		return Remove, "`netreap policy` deleted it"
	case f.Moved:
		return Hold, "the operator no longer reads its key: check --policies-prefix, --policy-key and --nomad-variables"
	case f.Store == New:
		return Hold, "the store has been wiped or replaced, and has no record of its deletion"
	case f.HeldBefore:
		return Hold, "it was held when the operator last ran"
	case f.Emptied && f.Together > 1:
		return Hold, "its source lost all its policies in one stroke, with no record of their deletion"
	case f.Emptied && !f.Watched && f.Store == Unknown:
		return Hold, "its source is empty, in a store that may be new, with no record of its deletion"
	}
	return Count, "a direct read says that its key does not exist"
}
