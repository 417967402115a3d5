// Package impact says what policies do to the recorded connections.
package impact

import (
	"slices"
	"strings"
	"time"

	"github.com/netreap/netreap/pkg/explain/ways"
	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy/judge"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/workload"
)

// mostVariants bounds the label sets by which one group is judged. Dispatches can have any number.
const mostVariants = 8

// Site is the recorded connections, with what is known of their ends now. It is not safe for concurrent use.
type Site struct {
	// Records are those of all nodes, merged.
	Records []*flow.Record
	// Groups has every workload that runs, may run, or is in a record.
	Groups map[flow.End]*Group

	layout    *overview.Layout
	workloads []overview.Workload
	dualStack bool
}

// Group is the allocations behind one end.
type Group struct {
	flow.End
	// Running says that it runs now, and Idle that its job is between runs. Ran is when it last ran on a node that was recording.
	Running, Idle bool
	Ran           time.Time
	// Variants are its label sets: those that it has now, or else the last recorded.
	Variants []Variant

	// Checks are the ports of its health checks, and Admitted says that its nodes let those in whatever the policies.
	Checks   []uint16
	Admitted bool
	// Dynamic says that it listens on a port that Nomad chooses anew for each allocation, and DynamicCheck that a check uses such a port.
	Dynamic, DynamicCheck bool
	// AlwaysClosed is the agent's --enable-policy=always, and openToHost its --allow-localhost=always.
	AlwaysClosed, openToHost bool
}

// Variant is one label set.
type Variant struct {
	Labels []string
	peer   *judge.Peer
}

// NewSite joins the records with the workloads that run or are between runs.
func NewSite(recorded *flow.Cluster, workloads []overview.Workload, layout *overview.Layout, now time.Time) *Site {
	s := &Site{Records: flow.Merge(recorded.Nodes, now), Groups: map[flow.End]*Group{}, layout: layout, workloads: workloads}
	s.dualStack = slices.ContainsFunc(layout.Nodes, func(n *ways.Node) bool { return n.DualStack })
	places := map[*Group][]ways.Place{}
	for _, w := range workloads {
		end, labels := flow.EndOf(w.Labels)
		g := s.Groups[end]
		if g == nil {
			g = &Group{End: end}
			s.Groups[end] = g
		}
		g.Running, g.Idle, places[g] = g.Running || !w.Idle, g.Idle || w.Idle, append(places[g], layout.Places(w)...)
		g.addVariant(labels)
	}
	for g, where := range places {
		g.learn(where)
	}
	s.Learn(recorded, now)
	return s
}

// Learn adds the workloads that only the records know.
func (s *Site) Learn(recorded *flow.Cluster, now time.Time) {
	for end, seen := range recorded.Workloads(now) {
		s.group(end, seen.Labels).Ran = seen.Ran
	}
}

// group returns the group behind end, and makes one with those labels if there is none.
func (s *Site) group(end flow.End, labels []string) *Group {
	g := s.Groups[end]
	if g == nil {
		g = &Group{End: end}
		g.addVariant(labels)
		g.learn(s.layout.Places(overview.Workload{}))
		s.Groups[end] = g
	}
	return g
}

func (g *Group) addVariant(labels []string) {
	if len(g.Variants) < mostVariants && !slices.ContainsFunc(g.Variants, func(v Variant) bool { return slices.Equal(v.Labels, labels) }) {
		g.Variants = append(g.Variants, Variant{labels, judge.Labelled(labels...)})
	}
}

// learn takes the group's ports and checks from the places where it runs, and the strictest of those nodes' settings.
func (g *Group) learn(places []ways.Place) {
	g.Admitted, g.openToHost = len(places) > 0, len(places) > 0
	for _, p := range places {
		g.AlwaysClosed = g.AlwaysClosed || p.Node.Enforcement == report.EnforceAlways
		g.Admitted = g.Admitted && (p.Node.AllowChecks || p.Node.AllowLocalhost)
		g.openToHost = g.openToHost && p.Node.AllowLocalhost
		chosen := func(m workload.MappedPort) bool { return m.To == m.Port && (m.Port == 0 || workload.IsDynamic(m.Port)) }
		g.Dynamic = g.Dynamic || slices.ContainsFunc(p.Mapped, chosen)
		for _, check := range p.Checks {
			if slices.ContainsFunc(p.Mapped, func(m workload.MappedPort) bool { return chosen(m) && m.To == check.Port }) {
				g.DynamicCheck = true
			} else if check.Port != 0 && !slices.Contains(g.Checks, check.Port) {
				g.Checks = append(g.Checks, check.Port)
			}
		}
	}
	slices.Sort(g.Checks)
}

// IsChecked says whether a health check uses, or once used, the TCP port.
func (g *Group) IsChecked(port uint16) bool {
	return slices.Contains(g.Checks, port) || g.DynamicCheck && workload.IsDynamic(port)
}

// groupOf is nil for an end that no policy governs.
func (s *Site) groupOf(end flow.End) *Group {
	if g := s.Groups[end]; g != nil || !end.IsEndpoint() {
		return g
	}
	return s.group(end, strings.Split(end.Name, ";"))
}

var (
	hostPeer       = []*judge.Peer{judge.Labelled(ways.LabelHost)}
	remoteNodePeer = []*judge.Peer{judge.Labelled(ways.LabelRemoteNode)}
)

// peers lists the forms in which the other end of a record is seen: one for each label set, or each address of a name.
func (s *Site) peers(r *flow.Record, end flow.End) (peers []*judge.Peer) {
	switch {
	case end.Class == flow.Host:
		return hostPeer
	case end.Class == flow.RemoteNode:
		return remoteNodePeer
	case end.IsEndpoint():
		for _, v := range s.groupOf(end).Variants {
			peers = append(peers, v.peer)
		}
	case end.Name != "" && len(r.Addresses) > 0:
		for _, address := range r.Addresses {
			peers = append(peers, judge.Outside(address, end.Name, s.dualStack))
		}
	default:
		peers = append(peers, judge.Outside(end.Address, end.Name, s.dualStack))
	}
	return peers
}
