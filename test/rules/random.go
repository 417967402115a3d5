// Package rules makes up policies for tests.
package rules

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

const (
	web         = `{"matchLabels": {"netreap:nomad.job_id": "web"}}`
	db          = `{"matchLabels": {"netreap:nomad.job_id": "db"}}`
	inNamespace = `{"matchLabels": {"netreap:nomad.namespace": "default"}}`

	onePort    = `"toPorts": [{"ports": [{"port": "8000", "protocol": "TCP"}]}]`
	threePorts = `"toPorts": [{"ports": [{"port": "8000", "protocol": "TCP"}, {"port": "8001", "protocol": "TCP"}, {"port": "8002", "protocol": "TCP"}]}]`
)

// Random is a policy of allows and denies whose peers and ports overlap. It is about the jobs web and db,
// the namespace default and the meta key tier, and closes both directions of every workload.
func Random(random *rand.Rand) string {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	entry := func(direction string) string {
		peers := pick(
			`"DIREndpoints": [`+db+`]`, `"DIREndpoints": [`+inNamespace+`, `+db+`]`, `"DIREndpoints": [{}]`,
			`"DIREndpoints": [{"matchLabels": {"tier": "gold"}}]`,
			`"DIREndpoints": [{"matchExpressions": [{"key": "nomad:tier", "operator": "NotIn", "values": ["gold"]}]}]`,
			`"DIREndpoints": [{"matchExpressions": [{"key": "nomad:tier", "operator": "In", "values": ["gold", "tin"]}]}]`,
			`"DIRCIDR": ["10.0.0.0/8"]`, `"DIRCIDR": ["10.1.0.0/16", "10.2.3.4/32", "192.0.2.0/24"]`,
			`"DIRCIDR": ["0.0.0.0/0"]`, `"DIRCIDR": ["2001:db8::/32", "2001:db8:1::/48"]`,
			`"DIRCIDRSet": [{"cidr": "10.0.0.0/8", "except": ["10.2.0.0/16"]}]`,
			`"DIREntities": ["world"]`, `"DIREntities": ["host", "health"]`, `"DIREntities": ["cluster"]`, `"DIREntities": ["all"]`, ``,
		)
		if peers == "" {
			return "{" + threePorts + "}"
		}
		ports := pick(``, threePorts, onePort, `"toPorts": [{"ports": [{"port": "8001"}]}]`, `"icmps": [{"fields": [{"type": 8}]}]`,
			`"toPorts": [{"ports": [{"port": "7990", "endPort": 8100, "protocol": "TCP"}]}]`, `"toPorts": [{"ports": [{"port": "0", "protocol": "TCP"}]}]`)
		return "{" + strings.TrimSuffix(strings.ReplaceAll(peers, "DIR", direction)+","+ports, ",") + "}"
	}
	rules := []string{`{"endpointSelector": {}, "ingress": [{}], "egress": [{}]}`}
	for range 1 + random.IntN(6) {
		section, direction := pick("ingress", "ingress", "ingress", "ingressDeny"), "from"
		if random.IntN(4) == 0 {
			section, direction = pick("egress", "egressDeny"), "to"
		}
		rules = append(rules, fmt.Sprintf(`{"endpointSelector": %s, %q: [%s]}`, pick(web, inNamespace, `{}`, db), section, entry(direction)))
	}
	return "[" + strings.Join(rules, ",") + "]"
}
