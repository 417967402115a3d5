// Package flows makes up recorded connections for tests, from lines such as "shop/web shop/db 5432/tcp".
package flows

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/workload"
)

// Labels are those of "NAMESPACE/JOB[/GROUP]". A job that ends in "*" is a run of a periodic one.
func Labels(name string) []string {
	parts := append(strings.Split(name, "/"), "main")
	job := workload.Job{Namespace: parts[0], ID: strings.TrimSuffix(parts[1], "*"), TaskGroups: []workload.Group{{Name: parts[2]}}}
	if job.ID != parts[1] {
		job.ID, job.ParentID = job.ID+"/periodic-1", job.ID
	}
	result, _ := workload.Labels(job, parts[2], workload.Options{}) // The job has that group, and no meta.
	return result.Labels
}

// Node has seen each line's connection 3 times, the last at now, and has run each workload.
//
// An end is a workload as for Labels, "host", "remote-node", "many", an address, or "NAME@ADDRESS". A port may be a range.
// After it may come a verdict, a side, and "scan", "suspect", "open" or "mapped".
func Node(now time.Time, lines ...string) flow.Node {
	n, ran := flow.Node{Since: now.Add(-time.Hour), Written: now}, map[string]flow.End{}
	for _, line := range lines {
		words := strings.Fields(line)
		has := func(word string) bool { return slices.Contains(words[3:], word) }
		r := flow.Record{Verdict: flow.Passed, Side: flow.Ingress, Count: 3, First: n.Since, Last: now, Suspect: has("suspect"), Open: has("open")}
		for i, end := range []*flow.End{&r.From, &r.To} {
			text := words[i]
			name, at, named := strings.Cut(text, "@")
			switch address, _ := netip.ParseAddr(text); {
			case text == "many" || address.IsValid():
				*end = flow.End{Class: flow.Outside, Address: address}
			case named:
				*end, r.Addresses = flow.End{Class: flow.Outside, Name: name}, []netip.Addr{netip.MustParseAddr(at)}
			case !strings.Contains(text, "/"):
				*end = flow.End{Class: flow.Class(text)}
			case ran[text].Class == "":
				seen := flow.Seen{Ran: now}
				seen.End, seen.Labels = flow.EndOf(Labels(text))
				n.Workloads, ran[text] = append(n.Workloads, seen), seen.End
				fallthrough
			default:
				*end = ran[text]
			}
		}
		ports, protocol, _ := strings.Cut(words[2], "/")
		r.Protocol, r.Scan, r.Mapped = flow.Protocol(strings.ToUpper(protocol)), has("scan"), has("mapped")
		if lowest, highest, many := strings.Cut(ports, "-"); many {
			r.Lowest, r.Highest = port(lowest), port(highest)
		} else {
			r.Port = port(ports)
		}
		for _, verdict := range []flow.Verdict{flow.Dropped, flow.Unanswered} {
			if has(string(verdict)) {
				r.Verdict = verdict
			}
		}
		if has(string(flow.Egress)) || !r.To.IsEndpoint() {
			r.Side = flow.Egress
		}
		n.Records = append(n.Records, r)
	}
	return n
}

func port(text string) uint16 {
	number, _ := strconv.ParseUint(text, 10, 16) // A test with no port there fails by itself.
	return uint16(number)
}

// Cluster has those records on one node.
func Cluster(now time.Time, lines ...string) *flow.Cluster {
	c := flow.NewCluster("default")
	c.Nodes["node1"] = Node(now, lines...)
	return c
}
