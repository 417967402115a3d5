// Package explain says whether one peer may reach another, and by which rule.
// It feeds Cilium's own policy engine the rules that the policy directory gets.
//
// Verdicts are about connections. Requests that an HTTP or DNS rule would then
// refuse, and addresses that toFQDNs allows after a lookup, are beyond it.
package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/cilium/cilium/pkg/labels"
	"github.com/cilium/cilium/pkg/policy/types"
	"github.com/cilium/cilium/pkg/policy/utils"

	"github.com/netreap/netreap/pkg/policy"
)

// originLabel tags each of Cilium's entries with its index in Engine.origins.
const originLabel = "netreap-origin"

// Origin is the place of an entry in a policy.
type Origin struct {
	Policy  string `json:"policy"`
	Rule    int    `json:"rule"`    // from 0
	Section string `json:"section"` // ingress, ingressDeny, egress or egressDeny
	Entry   int    `json:"entry"`   // from 0
	// Proxied is set when the entry also has DNS, HTTP or TLS rules, which may refuse single requests.
	Proxied bool `json:"proxied,omitempty"`
	// Authenticated is set when it asks for mutual authentication.
	Authenticated bool `json:"authenticated,omitempty"`
}

func (o Origin) String() string {
	return fmt.Sprintf("policy %q, [%d].%s[%d]", o.Policy, o.Rule, o.Section, o.Entry)
}

// Engine answers for one set of policies. It is safe for concurrent use.
type Engine struct {
	entries types.PolicyEntries
	origins []Origin
	// settings is how many origins, at the end of the list, were added by WithSetting.
	settings int
}

// New loads policies, by name. What the newest agent cannot enforce is narrowed, as it is on a node.
func New(policies map[string]policy.Rules) (*Engine, error) {
	e := &Engine{}
	for _, name := range slices.Sorted(maps.Keys(policies)) {
		if err := e.add(name, policies[name]); err != nil {
			return nil, fmt.Errorf("policy %q: %w", name, err)
		}
	}
	return e, nil
}

// add gives each entry a rule of its own, since Cilium names rules and not entries.
func (e *Engine) add(name string, rules policy.Rules) error {
	origin := len(e.origins)
	var single policy.Rules
	for i, rule := range rules.Narrow(policy.Newest()) {
		var one policy.Rule
		for _, section := range []struct {
			name string
			from []policy.Entry
			to   *[]policy.Entry
		}{
			{"ingress", rule.Ingress, &one.Ingress}, {"ingressDeny", rule.IngressDeny, &one.IngressDeny},
			{"egress", rule.Egress, &one.Egress}, {"egressDeny", rule.EgressDeny, &one.EgressDeny},
		} {
			for j, entry := range section.from {
				one = policy.Rule{EndpointSelector: rule.EndpointSelector, NodeSelector: rule.NodeSelector, EnableDefaultDeny: rule.EnableDefaultDeny}
				plain, proxied := withoutProxy(entry)
				*section.to = []policy.Entry{plain}
				single = append(single, one)
				e.origins = append(e.origins, Origin{name, *cmp.Or(rule.StandsFor, &i), section.name, j, proxied, entry.Authentication != nil && entry.Authentication.Mode != "disabled"})
			}
		}
	}
	// Reading a manifest takes many times its size in memory, so the rules are read in batches.
	const rulesAtOnce = 50
	for some := range slices.Chunk(single.ForDirectory(), rulesAtOnce) {
		parsed, err := policy.ReadOwnManifest(some.Manifest("explain"), policy.Newest())
		if err != nil {
			return err
		}
		for _, rule := range parsed {
			rule.Labels = labels.LabelArray{labels.NewLabel(originLabel, strconv.Itoa(origin), labels.LabelSourceUnspec)}
			origin++
		}
		e.entries = append(e.entries, utils.RulesToPolicyEntries(parsed)...)
	}
	return nil
}

// withoutProxy keeps only an entry's ports, since the engine would ask Envoy's translator and the agent's secrets for the rest.
func withoutProxy(entry policy.Entry) (plain policy.Entry, proxied bool) {
	plain = entry
	plain.ToPorts = nil
	for _, p := range entry.ToPorts {
		proxied = proxied || p.Rules != nil || p.TerminatingTLS != nil || p.OriginatingTLS != nil || len(p.ServerNames) > 0
		plain.ToPorts = append(plain.ToPorts, policy.PortRule{Ports: p.Ports})
	}
	return plain, proxied
}
