package rest

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/netreap/netreap/pkg/policy"
)

const anchorKey = "netreap:policy-anchor"

// anchor is a rule that selects nothing. It stands in for the agent's replace-by-label,
// which cannot take every label: in ReplaceAlike, an anchor replaces the rules that have its labels.
func anchor() policy.Rule {
	return policy.Rule{
		EndpointSelector: &policy.Selector{MatchLabels: map[string]string{anchorKey: "nothing"}},
		Ingress:          []policy.Entry{{}},
	}
}

func isAnchor(rule policy.Rule) bool {
	return rule.EndpointSelector != nil && rule.EndpointSelector.MatchLabels[anchorKey] != ""
}

// adoptUnlabelled takes over the rules of the single key, which the older
// Netreap sent with no label: left there, they would outlive every edit. They
// are told from others' rules by being equal to the key's, and can only go by
// replacing everything, in one step. It returns the writes that remain.
func (s *Sink) adoptUnlabelled(ctx context.Context, writes []write) ([]write, error) {
	at := slices.IndexFunc(writes, func(w write) bool { return policy.IsSingleKey(w.id) && !s.replaces(w) })
	if at < 0 || len(s.others) == 0 {
		return writes, nil
	}
	single := writes[at]
	rules, err := policy.Decode(single.json)
	if err != nil {
		return nil, err
	}
	ours := map[string]bool{}
	for _, rule := range rules {
		ours[string(policy.Rules{rule}.JSON())] = true
	}
	// The agent's rules are read afresh, since all of them are about to be sent back.
	data, _, err := s.client.Rules(ctx)
	if err != nil {
		return nil, err
	}
	var all []json.RawMessage
	if err := json.Unmarshal(data, &all); err != nil {
		return nil, err
	}
	kept := slices.DeleteFunc(slices.Clone(all), func(raw json.RawMessage) bool {
		var rule policy.Rule
		return json.Unmarshal(raw, &rule) == nil && !rule.HasNameLabel() && ours[string(policy.Rules{rule}.ForREST(single.id).JSON())]
	})
	if len(kept) == len(all) {
		return writes, nil
	}
	parts := []write{single, {json: policy.Rules{anchor()}.JSON()}}
	for _, raw := range kept {
		parts = append(parts, write{json: []byte("[" + string(raw) + "]")})
	}
	revision, err := s.client.ReplaceAlike(ctx, join(parts))
	if err := s.record(revision, err, single); err != nil {
		return nil, err
	}
	s.othersLabels = sentByOthers(slices.DeleteFunc(kept, func(raw json.RawMessage) bool {
		var rule policy.Rule
		return json.Unmarshal(raw, &rule) == nil && rule.HasNameLabel()
	}))
	return slices.Delete(writes, at, at+1), nil
}
