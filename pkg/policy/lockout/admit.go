package lockout

import (
	"slices"

	"github.com/netreap/netreap/pkg/policy"
)

// Blame says how a change to a policy helps to cut the node off.
type Blame int

// Only the policies with the first of these that applies are blamed.
const (
	// Denies is a deny that matches.
	Denies Blame = iota
	// Withdraws is an edit or a deletion that takes away the allow.
	Withdraws
	// Closes is a rule that turns on default-deny, where nothing allows.
	Closes
)

// Refusal is a change to one policy's host rules that would cut the node off.
type Refusal struct {
	ID    string
	Blame Blame
	Need  Need
}

// Admit returns the host rules to enforce in place of enforced, which is wanted unless that would cut the node off.
// It then takes nothing from the policies to blame. It adds the rules of the others, and keeps every
// rule that they would drop, since that may have been moved to a policy that is refused.
//
// A need that the enforced rules already seem to cut is no reason to refuse, since this change reached the node all the same.
func (s Site) Admit(enforced, wanted Set) (Set, []Refusal) {
	needs := slices.DeleteFunc(slices.Clone(s.Needs), func(need Need) bool { return s.cuts(enforced, need) })
	var refusals []Refusal
	for next := wanted; ; {
		cut := slices.IndexFunc(needs, func(need Need) bool { return s.cuts(next, need) })
		if cut < 0 {
			return next, refusals
		}
		blamed := s.blame(enforced, next, needs[cut])
		if len(blamed) == 0 {
			return enforced, refusals
		}
		refusals, next = append(refusals, blamed...), enforced.Clone()
		for id, rules := range wanted {
			if !slices.ContainsFunc(refusals, func(r Refusal) bool { return r.ID == id }) {
				kept := decode(enforced[id])
				next.put(id, append(kept, decode(rules).Without(kept)...))
			}
		}
	}
}

// blame finds the changes by which after cuts the need, where before does not.
func (s Site) blame(before, after Set, need Need) []Refusal {
	old, next := s.rulings(before, need), s.rulings(after, need)
	var found [Closes + 1][]Refusal
	for _, id := range before.Differing(after) {
		was, is := anyWay(old[id]), anyWay(next[id])
		switch {
		case gains(old[id], next[id], func(r policy.Ruling) bool { return r.Denies }):
			found[Denies] = append(found[Denies], Refusal{id, Denies, need})
		case gains(next[id], old[id], func(r policy.Ruling) bool { return r.Allows }):
			found[Withdraws] = append(found[Withdraws], Refusal{id, Withdraws, need})
		case is.Closes && !was.Closes:
			found[Closes] = append(found[Closes], Refusal{id, Closes, need})
		}
	}
	for _, refusals := range found {
		if len(refusals) > 0 {
			return refusals
		}
	}
	return nil
}

func anyWay(rulings []policy.Ruling) (all policy.Ruling) {
	for _, ruling := range rulings {
		all = all.With(ruling)
	}
	return all
}

// gains says whether some way has the property in to, and not in from. Either is nil for a policy with no host rules.
func gains(from, to []policy.Ruling, has func(policy.Ruling) bool) bool {
	for i := range to {
		if has(to[i]) && (from == nil || !has(from[i])) {
			return true
		}
	}
	return false
}

// Cause says what the change would do.
func (r Refusal) Cause() string {
	return "would cut the node off from " + r.Need.String() + ", since " + [...]string{
		Denies:    "it denies that",
		Withdraws: "it takes away the allow for that",
		Closes:    "it turns on default-deny and no host rule allows that",
	}[r.Blame]
}

// Remedy says what to change.
func (r Refusal) Remedy() string {
	if r.Blame == Denies {
		return "narrow the deny, or delete the policy"
	}
	return "allow it under a nodeSelector, as in `" + r.Need.Entry() + "`, or delete the host policies that close that direction"
}
