//go:build e2e

package e2e

import (
	"fmt"

	"github.com/netreap/netreap/test/lab"
)

// policySet is all that one apply stores. Each apply moves it to the other side,
// and every scenario runs in both directions at once, so that no order of writes is safe.
//
// Writers go by name. A scenario's policies begin with "a-" and "z-", so that the other edits come between them.
type policySet struct {
	// side is 0 or 1.
	side uint16
	// crowded adds 300 other edits to each move.
	crowded bool
	// unrelated picks the port that the policy "unrelated" opens, which no move changes.
	unrelated uint16
}

// The UDP ports of the scenarios. A pair is a port and the next.
const (
	deniedPair, allowedPair, egressPair, canaryPair, cachePair uint16 = 7000, 7010, 7020, 7030, 7040
	unnamedPort, firstCrowdPort, firstUnrelatedPort            uint16 = 7090, 10000, 20000
)

// spanning lists the policies of each scenario.
var spanning = [][]string{
	{"a-deny", "z-deny"}, {"a-allow", "z-allow"}, {"a-egress", "z-ingress"},
	{"a-cache0", "n-cache0", "z-cache0"}, {"a-cache1", "n-cache1", "z-cache1"},
}

func cacheJob(side uint16) string { return fmt.Sprint("cache", side) }

// udpRule is a rule on subject, in one of the sections "ingress", "ingressDeny" and "egressDeny".
func udpRule(subject, section, peer string, port uint16) string {
	peers := "fromEndpoints"
	if section == "egressDeny" {
		peers = "toEndpoints"
	}
	return fmt.Sprintf(`{"endpointSelector": %s, %q: [{%q: [%s], "toPorts": [{"ports": [{"port": "%d", "protocol": "UDP"}]}]}]}`,
		jobSelector(subject), section, peers, jobSelector(peer), port)
}

// rules gives each policy by name.
func (s policySet) rules() map[string]string {
	this, other, cache := s.side, 1-s.side, cacheJob(s.side)
	rules := map[string]string{
		"standing": ruleList(
			fmt.Sprintf(`{"endpointSelector": %s, "ingress": [{"fromEntities": ["all"]}]}`, jobSelector("db")),
			fmt.Sprintf(`{"endpointSelector": %s, "egress": [{"toEntities": ["all"]}]}`, jobSelector("caller"))),
		"unrelated": allowRule("web", "caller", firstUnrelatedPort+s.unrelated),
		"canary": ruleList(udpRule("web", "ingress", "caller", canaryPair+this),
			fmt.Sprintf(`{"endpointSelector": %s, "ingress": [{%s}]}`, jobSelector("remote"), toPort(lab.Ports[this]))),

		"a-deny": udpRule("db", "ingressDeny", "caller", deniedPair+this),
		"z-deny": udpRule("db", "ingressDeny", "caller", deniedPair+other),

		"a-allow": udpRule("web", "ingress", "caller", allowedPair+this),
		"z-allow": udpRule("web", "ingress", "caller", allowedPair+other),

		"a-egress":  udpRule("caller", "egressDeny", "db", egressPair+this),
		"z-ingress": udpRule("db", "ingressDeny", "caller", egressPair+other),

		// One cache gets these three, and the other's are pruned.
		"a-" + cache: udpRule(cache, "ingress", "caller", cachePair),
		"n-" + cache: fmt.Sprintf(`{"endpointSelector": %s, "ingress": [{}]}`, jobSelector(cache)),
		"z-" + cache: udpRule(cache, "ingress", "caller", cachePair+1),
	}
	if s.crowded {
		// 200 are rewritten, 50 are created and 50 are pruned. Removals are written last, so they need a crowd of their own.
		for i := range uint16(250) {
			name := fmt.Sprint("m-", i)
			if i < 50 {
				name += fmt.Sprint("-", this)
			}
			// As in a cluster, most are about jobs that run elsewhere.
			subject := fmt.Sprint("elsewhere", i%25)
			if i%25 == 0 {
				subject = "web"
			}
			rules[name] = udpRule(subject, "ingress", "caller", firstCrowdPort+2*i+this)
		}
	}
	return rules
}

// steadyFlows have the same verdict on both sides.
func steadyFlows() []route {
	flows := []route{{"beside the denies", "db", unnamedPort, true}, {"beside the allows", "web", unnamedPort, false}}
	for i := range uint16(2) {
		flows = append(flows,
			route{"a moved deny", "db", deniedPair + i, false},
			route{"a moved allow", "web", allowedPair + i, true},
			route{"a deny moved between egress and ingress", "db", egressPair + i, false},
			route{"a default-deny with its allows", cacheJob(0), cachePair + i, true},
			route{"a default-deny with its allows", cacheJob(1), cachePair + i, true})
	}
	return flows
}

// canaryFlows show that the node is on this side.
func (s policySet) canaryFlows() []route {
	this, other := s.side, 1-s.side
	return []route{
		{"the canary", "web", canaryPair + this, true}, {"the canary", "web", canaryPair + other, false},
		{"the added default-deny", cacheJob(this), unnamedPort, false}, {"the pruned default-deny", cacheJob(other), unnamedPort, true},
	}
}
