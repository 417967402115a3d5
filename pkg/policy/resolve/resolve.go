// Package resolve derives what a node enforces from the policies that it has
// accepted. The two differ where the node can carry out only a part of a change:
// it then adds what it can, and keeps every rule that the change would drop.
// The package does no I/O.
package resolve

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/report"
)

// Presence says whether a policy is still in its source.
type Presence string

// A policy that is not Stored is still enforced.
const (
	Stored Presence = "stored"
	// Leaving is deleted, and will go without anyone's help.
	Leaving Presence = "leaving"
	// Missing is gone from its source, and may stay in force for long.
	Missing Presence = "missing"
)

// Accepted is what the node has made of one policy in a source.
type Accepted struct {
	// Record is the version to enforce. It has no Rules if there is no good one.
	policy.Record
	Presence Presence
	// Problem is why that is not the stored version.
	Problem *report.Problem
	// Unsupported is the stored rules, if they are valid and only this agent cannot enforce them.
	Unsupported json.RawMessage
}

// Node is the state that a step starts from. Its functions return the zero value for an unknown ID.
type Node struct {
	Accepted func(id string) Accepted
	Enforced func(id string) policy.Record
	// Current says that Accepted reflects every source, so that a policy with no problem there has none.
	Current bool
	// Failed are the IDs of the policies in an earlier change that the agent could not be given.
	Failed []string
}

// Memory is what one step leaves to the next. Its JSON is a stored format. No function changes the one that it is given.
type Memory struct {
	// Refused has the revision of each stored value that the node is known to refuse.
	Refused map[string]uint64 `json:"refused,omitempty"`
	Kept    map[string]Kept   `json:"kept,omitempty"`
	// Rejected holds only for one run of the agent.
	Rejected map[string]Rejection `json:"-"`
}

// Kept is the rules that a change dropped from a policy, and that stay in force.
type Kept struct {
	Rules json.RawMessage `json:"rules"`
	// For are the IDs of the other policies in that change which the node could not carry out.
	For []string `json:"for"`
}

// Rejection is a version that passed netreap's checks, and that the agent would not take.
type Rejection struct {
	Rules  json.RawMessage
	Reason string
}

// Equal compares the stored parts.
func (m Memory) Equal(o Memory) bool {
	return maps.Equal(m.Refused, o.Refused) && maps.EqualFunc(m.Kept, o.Kept, func(a, b Kept) bool {
		return bytes.Equal(a.Rules, b.Rules) && slices.Equal(a.For, b.For)
	})
}

func (m Memory) clone() Memory {
	next := Memory{map[string]uint64{}, map[string]Kept{}, map[string]Rejection{}}
	maps.Copy(next.Refused, m.Refused)
	maps.Copy(next.Kept, m.Kept)
	maps.Copy(next.Rejected, m.Rejected)
	return next
}

// Reject returns the memory with one more version that the agent would not take.
func (m Memory) Reject(version policy.Record, reason string) Memory {
	m = m.clone()
	m.Rejected[version.ID] = Rejection{version.Rules, reason}
	return m
}

// Release returns the memory in which those policies' kept rules wait for nothing, so that the next Step drops them.
func (m Memory) Release(ids ...string) Memory {
	m = m.clone()
	for _, id := range ids {
		if kept, keeps := m.Kept[id]; keeps {
			m.Kept[id] = Kept{Rules: kept.Rules}
		}
	}
	return m
}

// resolver works on its own copy of the memory.
type resolver struct {
	Node
	Memory
}

// Step returns what to tell the agent for one change, which has touched the
// accepted policies with those IDs, and the memory that holds once it is told.
func Step(changed []string, node Node, memory Memory) (policy.Step, Memory) {
	r := resolver{node, memory.clone()}
	touched := make(map[string]bool, len(changed))
	for _, id := range changed {
		touched[id] = true
	}
	found := r.findObstacles(changed)
	for _, id := range changed {
		r.keepDropped(id, found)
	}
	for id, kept := range r.Kept {
		kept.For = slices.DeleteFunc(slices.Clone(kept.For), func(other string) bool {
			return (node.Current || touched[other]) && !r.isObstacle(other)
		})
		if len(kept.For) == 0 {
			// The change that ends the wait may be only partly carried out as well.
			kept.For = slices.Concat(found.unsupported, node.Failed)
		}
		if r.Kept[id] = kept; len(kept.For) == 0 {
			delete(r.Kept, id)
			touched[id] = true
		}
	}

	var step policy.Step
	for _, id := range slices.Sorted(maps.Keys(touched)) {
		switch next, now := r.version(id), r.Enforced(id); {
		case next.Rules == nil && now.Rules != nil:
			step.Remove = append(step.Remove, id)
		case next.Rules != nil && !next.Equal(now):
			step.Set = append(step.Set, next)
		}
	}
	return step, r.Memory
}

// accepted is Node.Accepted, with a version that the agent rejected made a bad value like any other.
func (r resolver) accepted(id string) Accepted {
	a := r.Accepted(id)
	rejection, rejected := r.Rejected[id]
	if !rejected || !bytes.Equal(rejection.Rules, a.Rules) {
		return a
	}
	if a.Problem == nil {
		a.Problem = &report.Problem{Source: a.Source, Key: a.Key, Revision: a.Revision, Reason: rejection.Reason}
		a.Unsupported = a.Rules
	}
	a.Problem = new(*a.Problem)
	if a.Record, a.Problem.Enforcing = r.Enforced(id), report.EnforcingLastGood; a.Rules == nil {
		a.Problem.Enforcing = report.EnforcingNothing
	}
	return a
}

// version is what to enforce of a policy: its accepted version, and its kept rules.
func (r resolver) version(id string) policy.Record {
	record := r.accepted(id).Record
	kept, keeps := r.Kept[id]
	if !keeps {
		return record
	}
	own := decode(record.Rules)
	if record.Rules == nil {
		record = r.Enforced(id)
	}
	if more := decode(kept.Rules).Without(own); len(more) > 0 && record.ID != "" {
		record.Rules = append(own, more...).JSON()
	}
	return record
}

// decode ignores errors, because data is either nil or what Rules.JSON wrote.
func decode(data json.RawMessage) policy.Rules {
	rules, _ := policy.Decode(data)
	return rules
}
