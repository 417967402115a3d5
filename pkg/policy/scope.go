package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// NamespaceKey is the label that holds a workload's Nomad namespace.
const NamespaceKey = "netreap:nomad.namespace"

// Scope confines rules to the workloads of one Nomad namespace. Every subject
// selector gains the namespace, and so does each peer selector that names
// neither a namespace nor a reserved identity. It refuses nodeSelector.
func (rs Rules) Scope(namespace string) (Rules, error) {
	if namespace == "" || len(validation.IsValidLabelValue(namespace)) > 0 {
		return nil, fmt.Errorf("no selector can name namespace %q: use 1 to 63 letters, digits, '-', '_' or '.', with a letter or digit at each end", namespace)
	}
	out := make(Rules, len(rs))
	for i, rule := range rs {
		if rule.NodeSelector != nil || rule.EndpointSelector == nil {
			return nil, &Error{Path: fmt.Sprintf("[%d]", i), Cause: fmt.Sprintf("a policy in namespace %q governs only its workloads: use endpointSelector, not nodeSelector", namespace)}
		}
		rule.EndpointSelector = new(rule.EndpointSelector.within(namespace))
		out[i] = rule.edited(func(s section, e *Entry) {
			endpoints := e.peers(s).endpoints
			*endpoints = mapped(*endpoints, func(peer Selector) Selector {
				if slices.ContainsFunc(peer.Terms(), Expression.placesPeer) {
					return peer
				}
				return peer.within(namespace)
			})
		})
	}
	return out, nil
}

// within narrows s to a namespace. A selector for another namespace then matches nothing.
func (s Selector) within(namespace string) Selector {
	if other, named := s.MatchLabels[NamespaceKey]; named && other != namespace {
		return s.and(Expression{NamespaceKey, In, []string{namespace}})
	}
	labels := map[string]string{NamespaceKey: namespace}
	maps.Copy(labels, s.MatchLabels)
	s.MatchLabels = labels
	return s
}

// placesPeer says whether the term tells which namespace a peer is in, or that it is in none.
func (e Expression) placesPeer() bool {
	return e.Key == NamespaceKey || e.Key == "any:nomad.namespace" || (e.positive() && strings.HasPrefix(e.Key, reserved))
}
