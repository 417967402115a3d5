package rollout

import (
	"encoding/json"
	"path"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/policy/progress"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

func observe(revision uint64, entries ...store.Entry) progress.State {
	return progress.Observe(ledger.PrefixSource("p"), "etcd", entries, revision)
}

// journalOf lists the writing of a policy.
func journalOf(t *testing.T, revision uint64, policy store.Entry) store.Entry {
	writes := change.Writes{change.Put(path.Base(policy.Key), policy.Value)}
	value, err := json.Marshal(change.Journal{Open: []change.Change{{Writes: writes}}})
	require.NoError(t, err)
	return store.Entry{Key: "p/", Value: value, Revision: revision}
}

// at is a node that has got to a state, and has problems with some keys.
func at(state progress.State, problems ...string) report.Node {
	n := report.Node{ProblemCount: len(problems), Sources: map[string]report.Source{state.Name: state.Source}}
	for _, key := range problems {
		n.Problems = append(n.Problems, report.Problem{Key: key})
	}
	return n
}

func TestWhenANodeEnforces(t *testing.T) {
	old, a, b := store.Entry{Key: "p/a", Revision: 2}, store.Entry{Key: "p/a", Revision: 5, Value: []byte("new")}, store.Entry{Key: "p/b", Revision: 11}
	written, later := observe(9, a), observe(11, a, b)
	aHeld, bHeld := observe(9, a, journalOf(t, 4, a)), observe(11, a, b, journalOf(t, 10, b))
	aReleased := observe(12, a, b, journalOf(t, 12, b))
	elsewhere := func(kind, prefix string) report.Node {
		state := written
		state.Store, state.Prefix = kind, prefix
		return at(state)
	}
	broken, cut := at(written), at(written, "p/b")
	broken.Error, cut.ProblemCount = "the agent does not answer", 2
	type seen = []progress.State
	for name, c := range map[string]struct {
		states seen
		node   report.Node
		want   NodeState
	}{
		"the same policies":                      {seen{written}, at(observe(5, a)), Enforcing},
		"earlier policies":                       {seen{written}, at(observe(2, old)), Behind},
		"the same revision, before a restore":    {seen{written}, at(observe(9, old)), Behind},
		"a higher revision, before a restore":    {seen{written, later}, at(observe(10, old)), Behind},
		"a revision that was used twice":         {seen{written}, at(observe(9, store.Entry{Key: a.Key, Revision: a.Revision})), Behind},
		"a later state":                          {seen{written, later}, at(later), Enforcing},
		"not yet the later state":                {seen{written, later}, at(written), Enforcing},
		"another store":                          {seen{written}, elsewhere("consul", "p/"), Behind},
		"another prefix":                         {seen{written}, elsewhere("etcd", "q/"), Behind},
		"no source":                              {seen{written}, report.Node{}, Behind},
		"an error":                               {seen{written}, broken, Behind},
		"refused":                                {seen{written}, at(written, "p/a"), Refusing},
		"refused earlier":                        {seen{written}, at(observe(2, old), "p/a"), Behind},
		"another's problem":                      {seen{written}, at(written, "p/b"), Enforcing},
		"a cut list":                             {seen{written}, cut, Refusing},
		"held back":                              {seen{aHeld}, at(aHeld, "p/"), Behind},
		"held back, by a node that does not say": {seen{aHeld}, at(aHeld), Behind},
		"has not seen the change end":            {seen{written}, at(aHeld, "p/"), Behind},
		"nor beside another's change":            {seen{aReleased}, at(later, "p/"), Behind},
		"another's unfinished change":            {seen{bHeld}, at(bHeld, "p/"), Enforcing},
	} {
		e := goal{states: c.states, keys: map[string]bool{"p/a": true}}.judge(overview.Fleet{Reports: []report.Node{c.node}}, false)
		require.Equal(t, c.want, e.Nodes[0].State, name)
		require.Equal(t, c.want == Enforcing, e.Complete, name)
	}
}
