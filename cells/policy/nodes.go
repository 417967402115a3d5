package policy

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/pkg/latest"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/resolve"
	"github.com/netreap/netreap/pkg/policydir"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/workload"
)

// nodePatience is how long the first step that needs the node's labels waits for Nomad.
const nodePatience = 5 * time.Second

// nodeSelectors decides which host rules are for this node. It reads the node from Nomad only once some policy asks about its labels.
type nodeSelectors struct {
	p *Policies
	// note has the last labels, for an operator that starts while Nomad is away.
	note policydir.Note[[]string]
	// node is set once Nomad has answered. want closes wanted when a policy first needs the node's labels.
	node   latest.Value[workload.Node]
	wanted chan struct{}
	want   func()
	waited bool
	// keys has the keys that each accepted policy's nodeSelectors ask about.
	keys map[string][]string
	// labels are those that the enforced policies were resolved with, or nil.
	labels []string
	// unresolved are the policies that the agent had with such selectors at the start, until the first step.
	unresolved []string
}

func newNodeSelectors(p *Policies, dir string) *nodeSelectors {
	n := &nodeSelectors{p: p, note: policydir.Note[[]string]{Dir: dir, Name: "netreap.node"}, wanted: make(chan struct{}), keys: map[string][]string{}}
	n.want = sync.OnceFunc(func() { close(n.wanted) })
	n.labels, _ = n.note.Read() // Without them, Nomad is waited for.
	for row := range p.tables.enforced.All(p.tables.db.ReadTxn()) {
		if len(nodeKeysOf(row.Rules)) > 0 {
			n.unresolved = append(n.unresolved, row.ID)
		}
	}
	return n
}

func nodeKeysOf(stored []byte) []string {
	if !policy.MayHaveHostRules(stored) {
		return nil
	}
	rules, _ := policy.Decode(stored) // They were encoded by this program.
	return rules.NodeKeys()
}

// follow asks for a step whenever the node changes.
func (n *nodeSelectors) follow(ctx context.Context, due chan<- struct{}) error {
	select {
	case <-n.wanted:
	case <-ctx.Done():
		return nil
	}
	var backoff loop.Backoff
	var index uint64
	for gap := time.Duration(0); pause.For(ctx, gap); {
		id, _, err := n.p.Node.ID.Await(ctx)
		var node workload.Node
		if err == nil {
			node, index, err = n.p.Nomad.NodeAfter(ctx, id, index)
		}
		if err != nil {
			if gap = backoff.Next(); ctx.Err() == nil {
				n.p.Log.Warn("Cannot read this node from Nomad, so nodeSelectors go by the labels that it last had", "error", err)
			}
			continue
		}
		backoff.Reset()
		if before, _, _ := n.node.Get(); !reflect.DeepEqual(before, node) {
			n.node.Set(node)
			signal(due)
		}
		gap = 100 * time.Millisecond
	}
	return nil
}

// resolve returns the view with each accepted policy's nodeSelectors decided for this node.
// If the node's labels have changed, it adds the policies that depend on them to changed.
func (n *nodeSelectors) resolve(ctx context.Context, v view, changed []string) (view, []string) {
	also := func(ids []string) {
		if len(ids) > 0 {
			changed = union(changed, ids)
		}
	}
	also(n.unresolved)
	n.unresolved = nil
	for _, id := range changed {
		if n.keys[id] = nodeKeysOf(v.Accepted(id).Rules); n.keys[id] == nil {
			delete(n.keys, id)
		}
	}
	if len(n.keys) == 0 {
		return v, changed
	}
	if labels := n.current(ctx); !slices.Equal(labels, n.labels) {
		n.p.Log.Info("The node's labels have changed", "labels", labels)
		if err := n.note.Write(labels); err != nil {
			n.p.Log.Warn("Cannot note the node's labels", "error", err)
		}
		n.labels = labels
		also(slices.Collect(maps.Keys(n.keys)))
	}
	if said, _, _ := n.p.Report.Get(); !slices.Equal(said.Labels, n.labels) {
		n.p.Report.Update(func(r *report.Node) { r.Labels = n.labels })
	}
	accepted := v.Accepted
	v.Accepted = func(id string) resolve.Accepted {
		a := accepted(id)
		// With no labels the agent gets the selector as it is, and the node has a fault for that.
		if n.keys[id] != nil && n.labels != nil {
			rules, _ := policy.Decode(a.Rules) // They were encoded by this program.
			a.Rules = rules.ForNode(n.labels).JSON()
		}
		return a
	}
	return v, changed
}

func (n *nodeSelectors) current(ctx context.Context) []string {
	if n.want(); !n.waited {
		ctx, cancel := context.WithTimeout(ctx, nodePatience)
		defer cancel()
		_, _, _ = n.node.Await(ctx) // The last labels stand in.
		n.waited = true
	}
	node, known, _ := n.node.Get()
	if !known {
		return n.labels
	}
	return node.Labels(slices.Concat(slices.Collect(maps.Values(n.keys))...))
}
