package impact

import (
	"time"

	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/store"
)

// Watch looks for the drops that a change causes.
type Watch struct {
	before   *Verdicts
	recorded *flow.Cluster
	accepted func(*flow.Record) bool
	passing  flow.Passing
	// known has the time of the last drop of each kind that each node has stored.
	known map[nodeDrop]time.Time
	// Others are the kinds that were dropped since the change, and that were never seen to pass.
	Others map[flow.Kind]*flow.Record
}

type nodeDrop struct {
	node string
	kind flow.Kind
	side flow.Side
}

// NewWatch starts from the verdicts and the records as they were before the change. Drops of the kinds that accepted picks do not count.
func NewWatch(before *Verdicts, recorded *flow.Cluster, accepted func(*flow.Record) bool) *Watch {
	w := &Watch{before: before, recorded: recorded, accepted: accepted, passing: flow.NewPassing(before.Records), known: map[nodeDrop]time.Time{}, Others: map[flow.Kind]*flow.Record{}}
	for name, node := range recorded.Nodes {
		for _, r := range node.Records {
			if r.Verdict == flow.Dropped {
				w.known[nodeDrop{name, r.Kind, r.Side}] = r.Last
			}
		}
	}
	return w
}

// Broken is a kind of connection that used to pass, and that a node has dropped.
type Broken struct {
	ID string `json:"id"`
	// Record describes the connections that used to pass.
	*flow.Record
	Node string `json:"node"`
	// Dropped is when, by the clock of whoever watches.
	Dropped time.Time `json:"dropped"`
	Why     Reason    `json:"why"`
}

// Take takes an update of the nodes' records that has just arrived, and returns what it shows to be broken since the change began.
//
// The node's clock may differ from this one, so a drop's time is now, less the drop's age when the node wrote the record.
func (w *Watch) Take(update store.Update, after *Verdicts, began, now time.Time) (broken []Broken) {
	named := map[*flow.Record]bool{}
	for _, name := range w.recorded.Apply(update) {
		node := w.recorded.Nodes[name]
		// A kind may have passed for the first time just before the change.
		w.passing.Add(flow.Merge(map[string]flow.Node{name: node}, node.Written))
		for i := range node.Records {
			r := &node.Records[i]
			at, drop := now.Add(r.Last.Sub(node.Written)), nodeDrop{name, r.Kind, r.Side}
			if r.Verdict != flow.Dropped || w.known[drop].Equal(r.Last) {
				continue
			}
			if w.known[drop] = r.Last; at.Before(began) {
				continue
			}
			passed := w.passing.Find(r)
			if passed == nil {
				w.Others[r.Kind] = r
				continue
			}
			w.before.Learn(w.recorded, now)
			if !named[passed] && !w.accepted(passed) && w.before.Passes(r) {
				named[passed], broken = true, append(broken, Broken{passed.ID(), passed, name, at, after.Why(r)})
			}
		}
	}
	return broken
}
