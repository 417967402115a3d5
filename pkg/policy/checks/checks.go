// Package checks makes the rules that let a node reach the ports of its workloads' health checks. It does no I/O.
package checks

import (
	"maps"
	"slices"
	"strconv"

	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/capacity"
	"github.com/netreap/netreap/pkg/workload"
)

// ID is the ID of the policy in which a node enforces these rules. No stored policy has it.
const ID = "store:netreap-checks"

// Workload is an allocation on the node.
type Workload struct {
	Labels []string
	Checks []workload.CheckedPort
	// Unread says that its checks could not be read, so it keeps the ports that Node.Held opens for it.
	Unread bool
}

// Node is what the rules are made for.
type Node struct {
	Agent     policy.Agent
	Workloads []Workload
	// Held are the rules that the node has now.
	Held policy.Rules
	// Closed says whether a workload drops what no rule lets in. It is asked only for an agent
	// without enableDefaultDeny, on which a rule for an open workload would close it.
	Closed func(labels []string) bool
}

// Rules returns one rule for each set of labels that needs one. Allocations with the
// same labels cannot be told apart, so they share their ports.
func Rules(node Node) (rules policy.Rules) {
	ports, sets := map[string][]uint16{}, map[string][]string{}
	for _, w := range node.Workloads {
		key := capacity.KeyOf(w.Labels)
		sets[key] = w.Labels
		for _, check := range w.Checks {
			ports[key] = append(ports[key], check.Port)
		}
		if w.Unread {
			ports[key] = append(ports[key], heldPorts(node.Held, w.Labels)...)
		}
	}
	keys := slices.Sorted(maps.Keys(sets))
	all := make([][]string, len(keys))
	for i, key := range keys {
		all[i] = sets[key]
	}
	for _, key := range keys {
		entry, needed := Allow(ports[key])
		if !needed || !node.Agent.NonDefaultDeny && !node.Closed(sets[key]) {
			continue
		}
		subject := capacity.SingleOut(sets[key], all, node.Agent)
		if len(subject.Terms()) == 0 {
			continue
		}
		rule := policy.Rule{EndpointSelector: &subject, Ingress: []policy.Entry{entry}, Description: "Health checks from the host"}
		if node.Agent.NonDefaultDeny {
			rule.EnableDefaultDeny.Ingress = new(false)
		}
		rules = append(rules, rule)
	}
	return rules
}

// Allow returns the entry that lets the host reach those TCP ports. It skips port 0, and needed is false if no port is left.
func Allow(ports []uint16) (entry policy.Entry, needed bool) {
	entry.FromEntities = []policy.Entity{"host"}
	for _, port := range slices.Compact(slices.Sorted(slices.Values(ports))) {
		if port != 0 {
			// Each port gets a PortRule of its own, since Cilium allows only 40 ports in one.
			entry.ToPorts = append(entry.ToPorts, policy.PortRule{Ports: []policy.Port{{Port: strconv.Itoa(int(port)), Protocol: "TCP"}}})
		}
	}
	return entry, len(entry.ToPorts) > 0
}

func heldPorts(held policy.Rules, labels []string) (ports []uint16) {
	for _, rule := range held {
		if rule.EndpointSelector == nil || len(rule.Ingress) == 0 || !rule.EndpointSelector.Matches(labels...) {
			continue
		}
		for _, list := range rule.Ingress[0].ToPorts {
			for _, port := range list.Ports {
				number, _ := strconv.ParseUint(port.Port, 10, 16) // Allow wrote it.
				ports = append(ports, uint16(number))
			}
		}
	}
	return ports
}
