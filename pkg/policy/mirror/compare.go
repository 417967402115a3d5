// Package mirror decides what the leader copies from Nomad Variables into the
// kvstore. Nomad writes one variable at a time, and the mirror must never show
// part of a change that spans several.
//
// In each round the leader lists the variables and calls Compare, reads what
// differs and then each namespace's journal, and writes what Decide returns.
package mirror

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// Round is how one list of Nomad's variables differs from the mirror.
type Round struct {
	// Index is that of the list.
	Index uint64
	// Namespaces are those that differ. Until the mirror is Complete, they are all that were listed.
	Namespaces map[string]*Namespace
	// Lost are the mirrored variables that Nomad lost with its state.
	Lost []Variable
	// Complete says that the mirror has once held every variable.
	Complete bool
	// Unfinished is the mirror's own journal: what a leader began to write and did not end.
	Unfinished change.Journal
}

// Namespace is the variables that differ in one namespace.
type Namespace struct {
	Variables []Variable
	// Journal must be read after the variables. JournalIndex is its ModifyIndex, or 0 if there is none.
	Journal      change.Journal
	JournalIndex uint64
}

// Variable is one that differs from its mirror.
type Variable struct {
	Namespace string
	// Name is the path less the policies' prefix.
	Name string
	// Listed is zero if the list lacks the variable.
	Listed nomad.Variable
	// Mirrored is zero, as is its Revision in the kvstore, if the mirror lacks it.
	Mirrored report.Variable
	Revision uint64
	// Found is what a direct read showed. Policy is the variable's policy, if Found is Stored.
	Found  Finding
	Policy string
}

// Path is the variable's path in Nomad.
func (v Variable) Path() string { return keys.Folder(keys.Policies) + v.Name }

func (v Variable) mirrorName() string { return v.Namespace + "/" + v.Name }

// Finding is the result of reading a variable.
type Finding int

const (
	// Failed is a read of the variable, or of its history, that got no answer.
	Failed Finding = iota + 1
	// Denied is a variable that the token may list and not read.
	Denied
	// Hidden is a mirrored variable that the token may not list.
	Hidden
	// Outdated is a variable that was written or deleted after the list.
	Outdated
	// Stored is a variable with a policy.
	Stored
	// NoItem is a variable without the policy item, which `netreap policy` did not take away.
	// It is mirrored as empty, for the nodes to refuse.
	NoItem
	// Gone is a variable that something other than `netreap policy` deleted.
	Gone
	// Deleted is a policy that `netreap policy` deleted.
	Deleted
	// Deleting is a missing policy whose deletion the journal lists. It needs no read until that change ends.
	Deleting
)

// Compare finds the differences between the variables that Nomad listed at index and all the mirror's entries.
func Compare(cluster keys.Cluster, listed []nomad.Variable, index uint64, entries []store.Entry) Round {
	r := Round{Index: index, Namespaces: map[string]*Namespace{}}
	unlisted := make(map[string]Variable, len(entries))
	stateLost := false
	for _, entry := range entries {
		namespace, name, isVariable := strings.Cut(strings.TrimPrefix(entry.Key, cluster.Mirror()), "/")
		switch {
		case entry.Key == cluster.Mirror():
			r.Unfinished = change.Decode(entry.Value)
		case entry.Key == cluster.MirrorComplete():
			r.Complete = true
		case isVariable:
			v := Variable{Namespace: namespace, Name: name, Revision: entry.Revision}
			// A damaged entry differs from every variable, and so is written again.
			_ = json.Unmarshal(entry.Value, &v.Mirrored)
			// Nomad's index never falls, unless it has lost its state.
			stateLost = stateLost || !v.Mirrored.Orphaned && v.Mirrored.ModifyIndex > index
			unlisted[v.mirrorName()] = v
		}
	}
	for _, variable := range listed {
		v := Variable{Namespace: variable.Namespace, Name: strings.TrimPrefix(variable.Path, keys.Folder(keys.Policies)), Listed: variable}
		v.Mirrored, v.Revision = unlisted[v.mirrorName()].Mirrored, unlisted[v.mirrorName()].Revision
		delete(unlisted, v.mirrorName())
		if v.Mirrored.Orphaned || v.Mirrored.ModifyIndex != variable.ModifyIndex || v.Mirrored.ModifyTime != variable.ModifyTime {
			r.include(v.Namespace, v)
		} else if !r.Complete {
			r.include(v.Namespace)
		}
	}
	for _, v := range unlisted {
		if stateLost || v.Mirrored.Orphaned {
			r.Lost = append(r.Lost, v)
		} else {
			r.include(v.Namespace, v)
		}
	}
	byName := func(a, b Variable) int { return strings.Compare(a.mirrorName(), b.mirrorName()) }
	slices.SortFunc(r.Lost, byName)
	for _, namespace := range r.Namespaces {
		slices.SortFunc(namespace.Variables, byName)
	}
	return r
}

// include makes a namespace, and so its journal, part of the round.
func (r Round) include(namespace string, differing ...Variable) {
	if r.Namespaces[namespace] == nil {
		r.Namespaces[namespace] = &Namespace{}
	}
	r.Namespaces[namespace].Variables = append(r.Namespaces[namespace].Variables, differing...)
}
