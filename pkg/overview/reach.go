package overview

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/workload"
)

// maxMapped bounds a Map, which grows with the square of its workloads.
const maxMapped = 1500

// Map says which running workloads may reach which, by the policies that the nodes enforce.
type Map struct {
	// Namespaces are all that run something, even if the map is of one.
	Namespaces []string   `json:"namespaces"`
	Workloads  []Workload `json:"workloads"`
	// Cells[from][to] is an index into Ports, whose first means no access. After the
	// workloads comes one more row and column: the world outside, less what CIDR and DNS rules allow.
	Cells [][]int32 `json:"cells"`
	Ports []string  `json:"ports"`
	// Governing names the policies that select each workload.
	Governing [][]string `json:"governing"`
	Doubts    []string   `json:"doubts"`
}

// Stranger is a peer in a WholeMap: a job that does not exist yet, in a namespace that does not.
const Stranger = "any new job"

// Unnamed is the name of a job, group or namespace that does not exist yet. No selector can have it.
const Unnamed = "(any other)"

// StrangerLabels are those of the Stranger.
func StrangerLabels() []string { return workload.LabelsOfName(Unnamed, Unnamed, Unnamed) }

// internet is some public addresses, far apart, which no rule is likely to name one by one. No packet is sent to them.
var internet = []netip.Addr{
	netip.AddrFrom4([4]byte{24, 181, 77, 201}), netip.AddrFrom4([4]byte{81, 93, 140, 19}), netip.AddrFrom4([4]byte{118, 211, 6, 97}),
	netip.AddrFrom4([4]byte{155, 47, 219, 58}), netip.AddrFrom4([4]byte{201, 139, 83, 244}),
}

// WholeMap is a Map of all namespaces. Its Cells have a row and a column for each of the Others.
// Those of Outside are about most of the internet, and so count a rule for 0.0.0.0/0.
type WholeMap struct {
	Map
	Others []string `json:"others"`
	// ByAddress is about each workload's cells with Outside.
	ByAddress []ByAddress `json:"byAddress"`
	// Doubtful says, for each row, why its cells may be wrong, or is empty.
	Doubtful []string `json:"doubtful"`
	// Omitted counts the running workloads that did not fit.
	Omitted int `json:"omitted"`
	// Unsure says why any cell may be wrong, if so.
	Unsure string `json:"unsure,omitempty"`
}

// ByAddress says in which directions CIDR or DNS rules may give some outside addresses other access than the rest.
type ByAddress struct {
	In  bool `json:"in,omitempty"`
	Out bool `json:"out,omitempty"`
}

// Map maps one namespace, or with "" all.
func (s Stores) Map(ctx context.Context, namespace string) (Map, error) {
	whole, err := s.mapOf(ctx, func(running []Workload) []Workload {
		return slices.DeleteFunc(running, func(w Workload) bool { return namespace != "" && w.Namespace != namespace })
	}, false)
	m := whole.Map
	if err != nil {
		return m, err
	}
	shown := len(m.Workloads) + atOutside + 1
	for i, row := range m.Cells[:shown] {
		m.Cells[i] = row[:shown]
	}
	m.Cells = m.Cells[:shown]
	return m, nil
}

// WholeMap maps every namespace. If not all workloads fit, those of the namespace named by first are kept.
func (s Stores) WholeMap(ctx context.Context, first string) (WholeMap, error) {
	return s.mapOf(ctx, func(running []Workload) (ordered []Workload) {
		for _, wanted := range []bool{true, false} {
			for _, w := range running {
				if (w.Namespace == first) == wanted {
					ordered = append(ordered, w)
				}
			}
		}
		return ordered
	}, true)
}

// mapOf maps as many as fit of the running workloads that pick returns. Unless whole, it leaves out the work that only a WholeMap needs.
func (s Stores) mapOf(ctx context.Context, pick func([]Workload) []Workload, whole bool) (WholeMap, error) {
	m := WholeMap{Map: Map{Namespaces: []string{}, Workloads: []Workload{}, Governing: [][]string{}}, Others: []string{Outside, Host, RemoteNode}}
	identities, err := s.Identities(ctx)
	if err != nil {
		return m, err
	}
	for _, w := range identities.Running {
		m.Namespaces = append(m.Namespaces, w.Namespace)
	}
	picked := pick(identities.Running)
	m.Namespaces, m.Workloads = slices.Compact(m.Namespaces), append(m.Workloads, picked[:min(len(picked), maxMapped)]...)
	peers := m.Workloads
	var addresses []netip.Addr
	if m.Omitted = len(picked) - len(peers); whole {
		addresses = internet
		peers, m.Others = append(slices.Clip(peers), Workload{Labels: StrangerLabels()}), slices.Insert(m.Others, 0, Stranger)
	}
	m.ByAddress = make([]ByAddress, len(peers))
	for range peers {
		m.Governing = append(m.Governing, []string{})
	}
	fleet, err := s.Fleet(ctx)
	if err != nil {
		return m, err
	}
	layout := NewLayout(fleet)
	if whole {
		// Without Cilium's list of nodes, the layout still has all that the reports say.
		layout, _ = s.Layout(ctx, fleet, identities)
	}
	reach, err := newSurvey(peers, layout, addresses...)
	if err != nil {
		return m, err
	}
	hostRules := false
	policies, err := s.eachPolicy(ctx, func(one Policy) error {
		selected, err := reach.add(one.Name, one.Rules)
		for _, i := range selected {
			m.Governing[i] = append(m.Governing[i], one.Name)
		}
		if hostRules = hostRules || one.Rules.NameNodes(); whole && len(selected) > 0 {
			reach.noteAddresses(one.Rules, m.ByAddress)
		}
		return err
	})
	if err != nil {
		return m, err
	}
	for _, names := range m.Governing {
		slices.Sort(names)
	}
	m.Doubts = append([]string{}, slices.Concat(policies.Doubts(fleet), layout.Doubts(), policies.Unknown(m.Workloads))...)
	if m.Unsure = policies.Unsure(fleet); m.Omitted > 0 {
		m.Doubts = append(m.Doubts, fmt.Sprintf("only the first %d of %d workloads are shown: choose a namespace, or use `netreap explain`", maxMapped, len(picked)))
	}
	access, err := reach.Access(ctx, len(peers)+afterWorkloads+len(addresses))
	if err != nil {
		return m, err
	}
	matrix := access.Peers()
	if m.Cells = matrix.Cells; whole {
		m.Cells, m.Doubtful = withInternet(matrix.Cells, len(peers)), policies.Doubtful(m.Workloads, layout, fleet)
		ofNodes := layout.NodesDoubtful(hostRules)
		m.Doubtful = append(m.Doubtful, "", "", ofNodes, ofNodes)
	}
	for _, ports := range matrix.Ports {
		m.Ports = append(m.Ports, ports.String())
	}
	return m, nil
}

// withInternet takes a matrix whose last peers are the addresses in internet. It returns one without those,
// in which Outside has the access that most of them have.
func withInternet(cells [][]int32, workloads int) [][]int32 {
	outside, samples := workloads+atOutside, workloads+afterWorkloads
	commonest := func(all []int32) int32 {
		counts := map[int32]int{}
		for _, one := range all {
			counts[one]++
		}
		return slices.MaxFunc(all, func(a, b int32) int { return counts[a] - counts[b] })
	}
	result := make([][]int32, samples)
	for i := range result {
		result[i] = slices.Clone(cells[i][:samples])
	}
	for i := range workloads {
		var inward []int32
		for _, row := range cells[samples:] {
			inward = append(inward, row[i])
		}
		result[i][outside], result[outside][i] = commonest(cells[i][samples:]), commonest(inward)
	}
	return result
}

// noteAddresses marks the workloads for which a policy that has been added has CIDR or DNS rules.
func (s survey) noteAddresses(rules policy.Rules, marks []ByAddress) {
	for _, rule := range rules {
		in := slices.ContainsFunc(slices.Concat(rule.Ingress, rule.IngressDeny), policy.Entry.NamesAddresses)
		out := slices.ContainsFunc(slices.Concat(rule.Egress, rule.EgressDeny), policy.Entry.NamesAddresses)
		if in || out {
			selected, _ := s.subjects.SelectedBy(policy.Rules{rule}) // add has checked these selectors already.
			for _, i := range selected {
				marks[i] = ByAddress{marks[i].In || in, marks[i].Out || out}
			}
		}
	}
}
