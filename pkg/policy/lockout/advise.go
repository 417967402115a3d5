package lockout

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/netreap/netreap/pkg/policy"
)

// Foreseen returns the need for some servers as a command sees it, which knows neither the nodes' routes nor how they
// resolve names. Addresses are "host:port". For a DNS name or a loopback address, only the port counts.
func Foreseen(name string, addresses ...string) Need {
	need := Need{Name: name}
	for _, address := range addresses {
		host, port, ok := splitAddress(address)
		if !ok {
			continue
		}
		way := Assumed(name, port).Ways[0]
		if addr, err := netip.ParseAddr(host); err == nil && !addr.IsLoopback() && !addr.IsUnspecified() {
			way.Addr, way.ByName = addr, false
		}
		need.Ways = append(need.Ways, way)
	}
	return need
}

// Advise returns warnings, by policy, of a change that nodes are likely to refuse, or that would close the tunnels between them.
func Advise(before, after Set, needs ...Need) map[string][]string {
	warnings := map[string][]string{}
	for _, need := range needs {
		for _, r := range foresee(before, after, need) {
			warnings[r.ID] = append(warnings[r.ID], fmt.Sprintf("lock-out: unless those servers run on nodes, this %s. Nodes refuse such a change: %s", r.Cause(), r.Remedy()))
		}
	}
	for _, ingress := range []bool{true, false} {
		for _, r := range foresee(before, after, tunnels(ingress)) {
			warnings[r.ID] = append(warnings[r.ID], fmt.Sprintf("this %s. Unless the agents route natively, that stops all workload traffic between nodes: %s", r.Cause(), r.Remedy()))
		}
	}
	return warnings
}

// foresee blames the changed policies by which a node would lose the need.
func foresee(before, after Set, need Need) []Refusal {
	var blamed []Refusal
	changed := before.Differing(after)
	for _, labels := range kindsOfNode(after) {
		site := Site{Needs: []Need{need}, Labels: append(labels, policy.LabelHost), Agent: policy.Newest()}
		// Nodes have refused what was stored before, if that cut them off too.
		enforced, _ := site.Admit(nil, before)
		_, refusals := site.Admit(enforced, after)
		earlier := blamed
		blamed = append(blamed, slices.DeleteFunc(refusals, func(r Refusal) bool {
			return !slices.Contains(changed, r.ID) || slices.ContainsFunc(earlier, func(other Refusal) bool { return other.ID == r.ID })
		})...)
	}
	return blamed
}

// kindsOfNode returns the labels of some example nodes: one with no labels, and one to fit each nodeSelector.
func kindsOfNode(set Set) [][]string {
	kinds := [][]string{nil}
	for _, id := range slices.Sorted(maps.Keys(set)) {
		for _, rule := range decode(set[id]) {
			if labels := rule.NodeSelector.Example(); !slices.ContainsFunc(kinds, func(kind []string) bool { return slices.Equal(kind, labels) }) {
				kinds = append(kinds, labels)
			}
		}
	}
	return kinds
}

// tunnels is VXLAN or Geneve between nodes, at Cilium's default ports.
func tunnels(ingress bool) Need {
	need := Need{Name: "the other nodes' tunnels"}
	for _, port := range []uint16{8472, 6081} {
		need.Ways = append(need.Ways, Way{Connection: policy.Connection{Ingress: ingress, Labels: []string{policy.LabelRemoteNode}, Port: port, Protocol: "UDP"}})
	}
	return need
}

// ConsulServers is where a Consul agent reaches its servers by default, for Foreseen.
const ConsulServers = ":8300"

// UsualKVStore is the need of a kvstore of which nothing is known: etcd or Consul, at their default ports.
func UsualKVStore() Need { return Foreseen("the kvstore", ":2379", ":8500", ConsulServers) }
