package readback

import (
	"bytes"
	"slices"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/policy"
)

// NeedingEnvoy names the policies that give a workload with those labels rules which only Envoy enforces.
func NeedingEnvoy(records []policy.Record, labels []string) (ids []string) {
	var subject explain.Subjects
	subject.Add(labels)
	for _, record := range records {
		// Decoding every policy would take far longer.
		if !slices.ContainsFunc([]string{`"rules"`, `TLS"`, `"serverNames"`, `"listener"`}, func(field string) bool {
			return bytes.Contains(record.Rules, []byte(field))
		}) {
			continue
		}
		// The names only add to a fault's text, so a policy that cannot be read is left out.
		rules, _ := policy.Decode(record.Rules)
		if selected, _ := subject.SelectedBy(slices.DeleteFunc(rules, func(r policy.Rule) bool { return !needsEnvoy(r) })); len(selected) > 0 {
			ids = append(ids, record.ID)
		}
	}
	slices.Sort(ids)
	return ids
}

func needsEnvoy(rule policy.Rule) bool {
	for _, entry := range slices.Concat(rule.Ingress, rule.Egress) {
		for _, p := range entry.ToPorts {
			if p.TerminatingTLS != nil || p.OriginatingTLS != nil || len(p.ServerNames) > 0 || p.Listener != nil ||
				(p.Rules != nil && (len(p.Rules.HTTP) > 0 || len(p.Rules.Kafka) > 0 || p.Rules.L7Proto != "")) {
				return true
			}
		}
	}
	return false
}
