package flow

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// Cluster is what all nodes have stored, departed ones too.
type Cluster struct {
	Keys  Keys
	Plan  Plan
	Nodes map[string]Node
	// Unreadable has the reason, by node.
	Unreadable map[string]string
}

// NewCluster returns a cluster with no records.
func NewCluster(k Keys) *Cluster {
	return &Cluster{Keys: k, Nodes: map[string]Node{}, Unreadable: map[string]string{}}
}

// Read reads the records of all nodes, and the leader's plan.
func Read(ctx context.Context, kv store.Reader, k Keys) (*Cluster, error) {
	return ReadTrimmed(ctx, kv, k, func(node Node, _ int) Node { return node })
}

// ReadTrimmed is Read for a caller with little memory. It decodes one node at a time, and keeps
// only what trim returns of it. trim is also told how many nodes are stored.
func ReadTrimmed(ctx context.Context, kv store.Reader, k Keys, trim func(node Node, nodes int) Node) (*Cluster, error) {
	c := NewCluster(k)
	entries, _, err := kv.List(ctx, k.Nodes())
	if err == nil {
		c.Plan, err = ReadPlan(ctx, kv, k)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the recorded connections: %w", err)
	}
	for i := range entries {
		names := c.Apply(store.Update{Entries: entries[i : i+1]})
		entries[i] = store.Entry{} // Its memory can go before the rest has been decoded.
		for _, name := range names {
			c.Nodes[name] = trim(c.Nodes[name], len(entries))
		}
	}
	return c, nil
}

// Apply takes a step of a watch on Keys.Nodes, and names the nodes that it brings. It forgets no node: a wiped kvstore says nothing of traffic.
func (c *Cluster) Apply(update store.Update) (names []string) {
	for _, entry := range update.Entries {
		name := strings.TrimPrefix(entry.Key, c.Keys.Nodes())
		if name == "" {
			continue
		}
		if node, err := Decode(entry.Value); err != nil {
			c.Unreadable[name] = err.Error()
		} else {
			c.Nodes[name], names = node, append(names, name)
			delete(c.Unreadable, name)
		}
	}
	return names
}

// Workloads lists every workload that a node has seen, with its labels from the node that ran it last.
func (c *Cluster) Workloads(now time.Time) map[End]Seen {
	all := map[End]Seen{}
	for _, name := range slices.Sorted(maps.Keys(c.Nodes)) {
		for _, w := range c.Nodes[name].Workloads {
			if now.Sub(w.Ran) >= Kept {
				w.Ran = time.Time{}
			}
			if other, known := all[w.End]; !known || w.Ran.After(other.Ran) {
				all[w.End] = w
			}
		}
	}
	return all
}

// Coverage says how complete the records are.
type Coverage struct {
	// Since is when the first node began to record, but no longer ago than records are kept. It is unset if none has.
	Since time.Time `json:"since,omitzero"`
	// Recording counts the nodes that record now.
	Recording int `json:"recording"`
	// Uncovered are the nodes that do not record, or not fully.
	Uncovered []Uncovered `json:"uncovered"`
	// Gaps are in the order of their nodes.
	Gaps []NodeGap `json:"gaps"`
}

// Uncovered is a node whose connections may be missing.
type Uncovered struct {
	Node   string `json:"node"`
	Reason string `json:"reason"`
	// Silent says that its operator does not report.
	Silent bool `json:"silent,omitempty"`
	// Since is when its records end, if it has any.
	Since time.Time `json:"since,omitzero"`
}

func (u Uncovered) String() string {
	if u.Since.IsZero() {
		return u.Node + ": " + u.Reason
	}
	return fmt.Sprintf("%s, whose records end at %s: %s", u.Node, Stamp(u.Since), u.Reason)
}

// NodeGap is a Gap with its node.
type NodeGap struct {
	Node string `json:"node"`
	Gap
}

func (g NodeGap) String() string {
	text := fmt.Sprintf("%s, from %s for %s: %s", g.Node, Stamp(g.From), Span(g.To.Sub(g.From)), g.Cause)
	if g.Lost > 0 {
		text += fmt.Sprintf(" (%d)", g.Lost)
	}
	return text
}

// lateStart is how long after the first node another may begin to record, and not have a gap for it.
const lateStart = time.Minute

// Coverage compares the records with the nodes' reports, and with the nodes that should report and do not.
func (c *Cluster) Coverage(reports []report.Node, silent []string, now time.Time) Coverage {
	v := Coverage{Uncovered: []Uncovered{}, Gaps: []NodeGap{}}
	oldest := now.Add(-Kept)
	for _, name := range slices.Sorted(maps.Keys(c.Nodes)) {
		node := c.Nodes[name]
		if node.Written.After(oldest) && (v.Since.IsZero() || node.Since.Before(v.Since)) {
			v.Since = node.Since
		}
		for _, gap := range node.Gaps {
			if gap.To.After(oldest) {
				v.Gaps = append(v.Gaps, NodeGap{name, gap})
			}
		}
	}
	if !v.Since.IsZero() && v.Since.Before(oldest) {
		v.Since = oldest
	}
	v.Gaps = slices.DeleteFunc(v.Gaps, func(g NodeGap) bool { return g.From.IsZero() && g.To.Sub(v.Since) < lateStart })
	for i, g := range v.Gaps {
		if g.From.Before(v.Since) {
			v.Gaps[i].From = v.Since
		}
	}
	if c.Plan.Forgotten.After(oldest) {
		v.Gaps = append(v.Gaps, NodeGap{"departed nodes", Gap{From: oldest, To: c.Plan.Forgotten, Cause: NoRoom}})
	}
	for _, said := range reports {
		node, stored := c.Nodes[said.Name]
		u := Uncovered{Node: said.Name}
		switch {
		case said.Flows == nil:
			u.Reason, u.Since = "its operator runs without --flows", node.Written
		case said.Flows.Problem != "":
			u.Reason = said.Flows.Problem + ": " + said.Flows.Remedy
		case c.Unreadable[said.Name] != "":
			u.Reason = c.Unreadable[said.Name]
		case !stored:
			u.Reason = "it has yet to store its records"
		default:
			v.Recording++
			continue
		}
		v.Uncovered = append(v.Uncovered, u)
	}
	for _, name := range silent {
		v.Uncovered = append(v.Uncovered, Uncovered{Node: name, Reason: "its operator is not reporting", Silent: true, Since: c.Nodes[name].Written})
	}
	return v
}

// Stamp writes a time to the second, in UTC.
func Stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// Span writes a length of time in its two largest units.
func Span(d time.Duration) string {
	const day = 24 * time.Hour
	switch d = max(d, 0).Round(time.Second); {
	case d >= day:
		return fmt.Sprintf("%dd%dh", d/day, d%day/time.Hour)
	case d >= time.Hour:
		return fmt.Sprintf("%dh%dm", d/time.Hour, d%time.Hour/time.Minute)
	}
	return d.String()
}

// IsOff says that no node records connections, and none has recorded any. It takes the cluster's Coverage.
func (c *Cluster) IsOff(reports []report.Node, coverage Coverage) bool {
	return coverage.Since.IsZero() && len(c.Unreadable) == 0 && !slices.ContainsFunc(reports, func(n report.Node) bool { return n.Flows != nil })
}

// Holes names what the records may lack since that time.
func (c Coverage) Holes(since time.Time) (lines []string) {
	const gapsShown = 5
	for _, u := range c.Uncovered[:min(len(c.Uncovered), gapsShown)] {
		lines = append(lines, "not covered: "+u.String())
	}
	gaps := slices.DeleteFunc(slices.Clone(c.Gaps), func(g NodeGap) bool { return g.To.Before(since.Truncate(time.Second)) })
	slices.SortStableFunc(gaps, func(a, b NodeGap) int { return b.To.Compare(a.To) })
	for _, g := range gaps[:min(len(gaps), gapsShown)] {
		lines = append(lines, "a gap: "+g.String())
	}
	if more := len(c.Uncovered) + len(gaps) - len(lines); more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more nodes or gaps, which `netreap flows -o json` lists", more))
	}
	return lines
}
