package policy

import (
	"encoding/json"
	"reflect"

	slim "github.com/cilium/cilium/pkg/k8s/slim/k8s/apis/meta/v1"
	"github.com/cilium/cilium/pkg/policy/api"
)

// convert gives a rule in Cilium's own type, as an agent would read it.
func convert(rule Rule) (api.Rule, error) {
	var theirs [1]api.Rule
	err := json.Unmarshal(Rules{rule}.JSON(), &theirs)
	return theirs[0], err
}

// convertCommon is a faster convert, which avoids JSON. It handles only a rule that allows
// endpoints, entities and CIDRs on plain ports, and returns false for any other.
func convertCommon(rule Rule) (theirs api.Rule, common bool) {
	if rule.EndpointSelector == nil {
		return theirs, false
	}
	theirs = api.Rule{EndpointSelector: convertSelector(*rule.EndpointSelector), Description: rule.Description}
	common = true
	// Each field is cleared once it is converted. A field that is still set then,
	// including one added to the types later, sends the rule to convert.
	nothingLeft := func(rest reflect.Value) { common = common && rest.Elem().IsZero() }
	ports := func(ours PortRule) api.PortRule {
		plain := api.PortRule{Ports: converted(ours.Ports, func(p Port) api.PortProtocol {
			return api.PortProtocol{Port: p.Port, EndPort: p.EndPort, Protocol: api.L4Proto(p.Protocol)}
		})}
		ours.Ports = nil
		nothingLeft(reflect.ValueOf(&ours))
		return plain
	}
	theirs.Ingress = converted(rule.Ingress, func(e Entry) (in api.IngressRule) {
		in.FromEndpoints, in.ToPorts = converted(e.FromEndpoints, convertSelector), converted(e.ToPorts, ports)
		in.FromEntities, in.FromCIDR = converted(e.FromEntities, retyped[Entity, api.Entity]), converted(e.FromCIDR, retyped[CIDR, api.CIDR])
		e.FromEndpoints, e.FromEntities, e.FromCIDR, e.ToPorts = nil, nil, nil, nil
		nothingLeft(reflect.ValueOf(&e))
		return in
	})
	theirs.Egress = converted(rule.Egress, func(e Entry) (out api.EgressRule) {
		out.ToEndpoints, out.ToPorts = converted(e.ToEndpoints, convertSelector), converted(e.ToPorts, ports)
		out.ToEntities, out.ToCIDR = converted(e.ToEntities, retyped[Entity, api.Entity]), converted(e.ToCIDR, retyped[CIDR, api.CIDR])
		e.ToEndpoints, e.ToEntities, e.ToCIDR, e.ToPorts = nil, nil, nil, nil
		nothingLeft(reflect.ValueOf(&e))
		return out
	})
	rule.EndpointSelector, rule.Ingress, rule.Egress, rule.Description = nil, nil, nil, ""
	nothingLeft(reflect.ValueOf(&rule))
	return theirs, common
}

func convertSelector(s Selector) api.EndpointSelector {
	theirs := &slim.LabelSelector{MatchExpressions: converted(s.MatchExpressions, func(e Expression) slim.LabelSelectorRequirement {
		return slim.LabelSelectorRequirement{Key: e.Key, Operator: slim.LabelSelectorOperator(e.Operator), Values: e.Values}
	})}
	if len(s.MatchLabels) > 0 {
		theirs.MatchLabels = s.MatchLabels
	}
	return api.EndpointSelector{LabelSelector: theirs}
}

func retyped[From, To ~string](text From) To { return To(text) }

// converted converts each item. It returns nil for no items, as decoding JSON that omits the list would.
func converted[From, To any](items []From, convert func(From) To) (out []To) {
	for _, item := range items {
		out = append(out, convert(item))
	}
	return out
}
