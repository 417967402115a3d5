package view

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/flow/impact"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/workload"
)

const (
	// mostRead bounds the nodes' records that an operator holds at once, and mostShown the merged ones in an answer.
	mostRead  = 40_000
	mostShown = 3000
)

// Traffic is the recorded connections.
type Traffic struct {
	flow.Coverage
	// Off says that no node records connections, and none has recorded any.
	Off bool `json:"off"`
	// Connections has the latest first.
	Connections []Connection `json:"connections"`
	Warnings    []string     `json:"warnings"`
}

// Connection is one kind of connection.
type Connection struct {
	*flow.Record
	FromName string `json:"fromName"`
	ToName   string `json:"toName"`
	PortText string `json:"portText"`
	// Now is what the policies do with that kind now: "allowed", "denied", or "partly allowed" where it depends on a request or a look-up.
	// It is empty where that is not known.
	Now string `json:"now,omitempty"`
	// Why says what denies a dropped one, and Policies names the policies in that.
	Why      string   `json:"why,omitempty"`
	Policies []string `json:"policies,omitempty"`
}

// Traffic reads the connections with an end in one namespace, or with "" all.
func (c Cluster) Traffic(ctx context.Context, namespace string) (Traffic, error) {
	t, now := Traffic{Connections: []Connection{}}, time.Now()
	fleet, err := c.Fleet(ctx)
	if err != nil {
		return t, err
	}
	recorded, whole, err := c.readRecords(ctx, namespace)
	if err != nil {
		return t, err
	}
	identities, err := c.Identities(ctx)
	if err != nil {
		return t, err
	}
	t.Coverage = recorded.Coverage(fleet.Reports, fleet.Silent, now)
	t.Off = recorded.IsOff(fleet.Reports, t.Coverage)
	t.Warnings = append([]string{}, t.Holes(now.Add(-24*time.Hour))...)
	// Without Cilium's list of nodes, the layout still has all that the reports say.
	layout, _ := c.Layout(ctx, fleet, identities)
	site := impact.NewSite(recorded, identities.Running, layout, now)
	records := slices.SortedStableFunc(slices.Values(site.Records), latestFirst)
	if !whole || len(records) > mostShown {
		records = records[:min(len(records), mostShown)]
		t.Warnings = append(t.Warnings, "only the latest kinds of connection are shown: choose a namespace, or use `netreap flows`")
	}
	var verdicts *impact.Verdicts
	doubtful := map[flow.End]bool{}
	switch stored, err := c.Governing(ctx, labelSets(site, records)); {
	case errors.Is(err, overview.ErrTooManyPolicies):
		t.Warnings = append(t.Warnings, "the connections are not judged: "+err.Error())
	case err != nil:
		return t, err
	case stored.Unsure(fleet) != "":
		t.Warnings = append(t.Warnings, "the connections are not judged: "+stored.Unsure(fleet))
	default:
		verdicts = site.Under(stored.Rules())
		hostRules := slices.ContainsFunc(stored.List, func(p overview.Policy) bool { return p.Rules.NameNodes() })
		for _, class := range []flow.Class{flow.Host, flow.RemoteNode} {
			doubtful[flow.End{Class: class}] = layout.NodesDoubtful(hostRules) != ""
		}
		for i, why := range stored.Doubtful(identities.Running, layout, fleet) {
			end, _ := flow.EndOf(identities.Running[i].Labels)
			doubtful[end] = doubtful[end] || why != ""
		}
	}
	for _, r := range records {
		one := Connection{Record: r, FromName: r.From.String(), ToName: r.To.String(), PortText: r.PortText()}
		if verdicts != nil && !doubtful[r.From] && !doubtful[r.To] {
			one.judge(verdicts)
		}
		t.Connections = append(t.Connections, one)
	}
	return t, nil
}

// judge fills in Now, and for a drop its reason.
func (c *Connection) judge(verdicts *impact.Verdicts) {
	passes, dropped := verdicts.Passes(c.Record), c.Verdict == flow.Dropped
	if to := verdicts.Groups[c.To]; passes && dropped && to != nil && to.Dynamic && workload.IsDynamic(c.Port) {
		// A port that Nomad chose may be open on one allocation and closed on the next.
		return
	}
	if dropped {
		why := verdicts.Why(c.Record)
		c.Why, c.Policies = why.String(), why.Policies
	}
	switch {
	case !passes:
		c.Now = "denied"
	case len(c.Policies) > 0:
		c.Now = "partly allowed"
	default:
		c.Now = "allowed"
	}
}

func latestFirst(a, b *flow.Record) int { return b.Last.Compare(a.Last) }

// readRecords keeps the namespace's latest records, up to each node's share of mostRead. whole is false if some node had more.
func (c Cluster) readRecords(ctx context.Context, namespace string) (recorded *flow.Cluster, whole bool, err error) {
	whole = true
	recorded, err = flow.ReadTrimmed(ctx, c.KV, flow.Keys(c.Cluster), func(node flow.Node, nodes int) flow.Node {
		kept := slices.DeleteFunc(node.Records, func(r flow.Record) bool {
			return namespace != "" && r.From.Namespace != namespace && r.To.Namespace != namespace
		})
		if share := mostRead / nodes; len(kept) > share {
			slices.SortStableFunc(kept, func(a, b flow.Record) int { return latestFirst(&a, &b) })
			kept, whole = kept[:share], false
		}
		ends := map[flow.End]bool{}
		for _, r := range kept {
			ends[r.From], ends[r.To] = true, true
		}
		// The copies let the larger arrays be freed.
		node.Records = slices.Clone(kept)
		node.Workloads = slices.Clone(slices.DeleteFunc(node.Workloads, func(w flow.Seen) bool { return !ends[w.End] }))
		return node
	})
	return recorded, whole, err
}

// labelSets lists the labels of every endpoint that the records name.
func labelSets(site *impact.Site, records []*flow.Record) (sets [][]string) {
	seen := map[flow.End]bool{}
	for _, r := range records {
		for _, end := range []flow.End{r.From, r.To} {
			if group := site.Groups[end]; group != nil && !seen[end] {
				seen[end] = true
				for _, variant := range group.Variants {
					sets = append(sets, variant.Labels)
				}
			} else if end.Class == flow.Other && !seen[end] {
				seen[end], sets = true, append(sets, strings.Split(end.Name, ";"))
			}
		}
	}
	return sets
}
