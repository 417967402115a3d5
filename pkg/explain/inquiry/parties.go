package inquiry

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/explain/ways"
	"github.com/netreap/netreap/pkg/ipam"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/workload"
)

// nodePrefix begins the name of a node. No namespace has a colon.
const nodePrefix = "node:"

var dnsName = regexp.MustCompile(`^[a-z0-9_-]+(\.[a-z0-9_-]+)+$`)

// side names one end of a connection.
type side struct {
	// flag is how messages call it, such as "--from".
	flag, name string
	labels     []string
	// service is set for a destination that is one.
	service *service.Name
	// isSample says that the name is a sample of the outside, even if a node or a workload has that address.
	isSample bool
}

func (s *side) check() error {
	if (s.name == "") == (len(s.labels) == 0) {
		return fmt.Errorf("give either %s or %[1]s-labels", s.flag)
	}
	for i, label := range s.labels {
		s.labels[i] = strings.TrimSpace(label)
		if key, _, _ := strings.Cut(label, "="); !strings.Contains(key, ":") {
			return fmt.Errorf("%s-labels: %q has no source: write it as `netreap labels` prints it, such as nomad:tier=db", s.flag, label)
		}
	}
	if _, err := netip.ParseAddr(s.name); err != nil && s.name != "" && s.service == nil && !s.isDNSName() && !strings.HasPrefix(s.name, nodePrefix) && !strings.Contains(strings.Trim(s.name, "/"), "/") {
		return fmt.Errorf("%s %q: give NS/JOB, such as default/%[2]s, node:NAME, or an address", s.flag, s.name)
	}
	if _, err := netip.ParsePrefix(s.name); err == nil {
		return fmt.Errorf("%s %q: give one address, not a range", s.flag, s.name)
	}
	return nil
}

// isDNSName is false for a source, which no rule can know by name, and for a mistyped address or service.
func (s *side) isDNSName() bool {
	name := strings.ToLower(strings.TrimSuffix(s.name, "."))
	last := name[strings.LastIndex(name, ".")+1:]
	return strings.HasSuffix(s.flag, "to") && last != name && last != "nomad" && strings.Trim(last, "0123456789") != "" && dnsName.MatchString(name)
}

// Party is one end of a connection.
type Party struct {
	Name    string     `json:"name"`
	Labels  []string   `json:"labels,omitempty"`
	Address netip.Addr `json:"address,omitzero"`
	// Node is set for a node, and for a workload that was asked for by a mapped port of that node.
	Node string `json:"node,omitempty"`

	end ways.Party
	// through is the node's mapped port by which a workload was asked for, or 0.
	through uint16
	// unknown says why its rules cannot be told, if so.
	unknown string
}

// unjudged says why there is no answer for any of its connections, if so.
func (p Party) unjudged() error {
	if err := workload.CheckMeta(p.Labels); err != nil {
		return fmt.Errorf("no answer for %s: %w. If a running workload has that label, upgrade netreap on its node", p.Name, err)
	} else if p.unknown != "" {
		return fmt.Errorf("no answer for %s, since %s", p.Name, p.unknown)
	}
	return nil
}

// workload is a party that runs where the nodes say, or else may run anywhere.
func (c *Scene) workload(name string, w overview.Workload) Party {
	p := Party{Name: name, Labels: w.Labels, end: ways.Party{Labels: w.Labels}, unknown: w.Declared.Bypass}
	if c.stores != nil && c.stored.Lacks(w) {
		p.unknown = "no node has published the policy in its meta, or the credentials may not read it"
	}
	if !(explain.Peer{Labels: w.Labels}).Governed() {
		return p
	}
	if p.end.Places = c.Layout.Places(w); len(p.end.Places) == 0 {
		for _, node := range c.Anywhere {
			p.end.Places = append(p.end.Places, ways.On(node, w.Declared))
		}
	}
	return p
}

// node finds a node by its name or one of its addresses.
func (c *Scene) node(name string) (Party, bool) {
	address, _ := netip.ParseAddr(name)
	for _, node := range c.Layout.Nodes {
		if name == nodePrefix+node.Name || slices.Contains(node.Addresses, address.Unmap()) {
			return Party{Name: name, Address: address, Node: node.Name, end: ways.Party{Node: node}}, true
		}
	}
	return Party{}, false
}

// behind follows a port of a node to the workload that it is mapped to, if there is one.
func (c *Scene) behind(destination Party, q question) (Party, question) {
	place, inside, mapped := c.Layout.At(destination.end.Node, destination.Address.Unmap(), q.port)
	at := slices.IndexFunc(c.Running, func(w overview.Workload) bool { return w.Identity == uint64(place.Identity) })
	if !mapped || at < 0 || q.protocol != "tcp" && q.protocol != "udp" {
		return destination, q
	}
	w := c.workload(fmt.Sprintf("%s (port %d of %s)", destination.Name, inside, c.Running[at]), c.Running[at])
	w.Address, w.Node, w.through, q.port = destination.Address, destination.Node, q.port, inside
	return w, q
}

func (c *Scene) find(ctx context.Context, s *side) ([]Party, error) {
	if len(s.labels) > 0 {
		return []Party{c.workload(strings.Join(s.labels, ","), overview.Workload{Labels: s.labels})}, nil
	}
	if address, err := netip.ParseAddr(s.name); s.isSample && err == nil {
		return []Party{{Name: s.name, Address: address, end: ways.Party{Address: address}}}, nil
	} else if s.isSample {
		return []Party{{Name: s.name, end: ways.Party{Name: s.name}}}, nil
	}
	if node, found := c.node(s.name); found {
		return []Party{node}, nil
	} else if strings.HasPrefix(s.name, nodePrefix) {
		advice := ""
		if c.stores == nil {
			advice = "; with -f, describe it with --node"
		}
		return nil, overview.BadQuestion(fmt.Errorf("%s: there is no node %q in `netreap status --cluster`%s", s.flag, s.name[len(nodePrefix):], advice))
	}
	if address, err := netip.ParseAddr(s.name); err == nil {
		return []Party{{Name: s.name, Address: address, end: ways.Party{Address: address}}}, c.checkOutside(ctx, s, address)
	}
	if s.isDNSName() {
		return []Party{{Name: s.name, end: ways.Party{Name: strings.ToLower(strings.TrimSuffix(s.name, "."))}}}, nil
	}
	for _, known := range [][]overview.Workload{c.Planned, c.Running} {
		if parties := c.named(known, s.name); len(parties) > 0 {
			return parties, nil
		}
	}
	if c.stores != nil {
		advice := "for a job in host or bridge mode, ask about its node"
		if strings.HasPrefix(s.flag, "--") {
			advice = "for a job that is yet to run, add --job FILE"
		}
		return nil, overview.BadQuestion(fmt.Errorf("%s: nothing named %q runs on Cilium's network%s; %s", s.flag, s.name, nearest(c.Running, s.name), advice))
	}
	if c.OnlyKnown {
		return nil, fmt.Errorf("%s: no --job describes %q%s", s.flag, s.name, nearest(c.Planned, s.name))
	}
	labels := workload.LabelsOfName(strings.SplitN(s.name, "/", 3)...)
	if len(c.Planned) > 0 || c.selectsBeyond(labels) {
		c.Warn(fmt.Sprintf("no --job describes %s, so it has only the labels in its name, and no meta", s.name))
	}
	return []Party{c.workload(s.name, overview.Workload{Labels: labels})}, nil
}

// named finds the workloads that a name means. It compares whole names, since a job's ID may hold a slash. A job's name also means its runs.
func (c *Scene) named(known []overview.Workload, name string) (parties []Party) {
	matches := slices.DeleteFunc(slices.Clone(known), func(w overview.Workload) bool {
		is := func(job string) bool { return name == w.Namespace+"/"+job || name == w.Namespace+"/"+job+"/"+w.Group }
		isRun := func(label string) bool {
			parent, found := strings.CutPrefix(label, workload.SourceNetreap+":"+workload.KeyParentJob+"=")
			return found && is(parent)
		}
		return !is(w.Job) && !slices.ContainsFunc(w.Labels, isRun)
	})
	for _, w := range matches {
		parties = append(parties, c.workload(w.NameAmong(matches), w))
	}
	return parties
}

func nearest(known []overview.Workload, name string) string {
	if len(known) == 0 {
		return ""
	}
	distance := func(w overview.Workload) int {
		return min(levenshtein.ComputeDistance(name, w.Namespace+"/"+w.Job), levenshtein.ComputeDistance(name, w.String()))
	}
	return fmt.Sprintf(" (the nearest is %q)", slices.MinFunc(known, func(a, b overview.Workload) int { return distance(a) - distance(b) }).String())
}

// checkOutside refuses an allocation's address: CIDR rules never apply to one, so the answer would be wrong.
func (c *Scene) checkOutside(ctx context.Context, s *side, address netip.Addr) error {
	if c.stores == nil {
		return nil
	}
	state, err := ipam.Read(ctx, c.stores.KV, c.stores.Cluster)
	if err != nil {
		c.Warn(fmt.Sprintf("%s is taken to be outside the cluster: %v", address, err))
		return nil
	}
	for node, ranges := range state.InUse {
		if slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(address.Unmap()) }) {
			return overview.BadQuestion(fmt.Errorf("%s %s is in the range of node %s, where policies go by labels: name its job, which `netreap status` shows there", s.flag, address, node))
		}
	}
	return nil
}

// selectsBeyond says whether some selector asks about a label whose key is not among these.
func (c *Scene) selectsBeyond(labels []string) bool {
	unknown := func(key string) bool {
		source, bare, found := strings.Cut(key, ":")
		if !found {
			bare = key
		}
		return source != "reserved" && !slices.ContainsFunc(labels, func(label string) bool { return strings.HasPrefix(label, workload.SourceNetreap+":"+bare+"=") })
	}
	for _, rules := range c.Policies {
		for _, rule := range rules {
			var selectors []policy.Selector
			if rule.EndpointSelector != nil {
				selectors = append(selectors, *rule.EndpointSelector)
			}
			for _, entry := range slices.Concat(rule.Ingress, rule.IngressDeny, rule.Egress, rule.EgressDeny) {
				selectors = slices.Concat(selectors, entry.FromEndpoints, entry.ToEndpoints)
			}
			for _, selector := range selectors {
				if slices.ContainsFunc(slices.Collect(maps.Keys(selector.MatchLabels)), unknown) ||
					slices.ContainsFunc(selector.MatchExpressions, func(e policy.Expression) bool { return unknown(e.Key) }) {
					return true
				}
			}
		}
	}
	return false
}
