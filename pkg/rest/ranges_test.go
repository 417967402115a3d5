package rest

import (
	"encoding/json"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/policy"
)

func TestARangeThatAnotherRuleNamesIsSentAgain(t *testing.T) {
	ranges := func(entry string) []netip.Prefix {
		rules, err := policy.Decode([]byte(`[{"egressDeny":[{` + entry + `}]}]`))
		require.NoError(t, err)
		return rangesOf(rules)
	}
	s := NewSink(nil, policy.Agent{Minor: 15})
	s.ranges = map[string][]netip.Prefix{
		"deleted": ranges(`"toCIDR":["192.0.2.1","192.0.2.128/25","198.51.100.0/24","203.0.113.0/24","2001:db8::1/64"]`),
		"stays":   ranges(`"toCIDR":["192.0.2.1/32","2001:db8::/64","10.0.0.0/8"],"toCIDRSet":[{"cidr":"192.0.2.0/24","except":["192.0.2.0/25"]}]`),
	}
	s.others = []json.RawMessage{[]byte(`{"ingress":[{"fromCIDR":["198.51.100.0/24"]}]}`)}
	sentAgain := func() (names []string) {
		for _, rule := range s.rangeAnchors([]write{{id: "deleted"}}) {
			names = append(names, string(rule.Ingress[0].FromCIDR[0]))
		}
		return names
	}
	require.ElementsMatch(t, []string{"192.0.2.1/32", "192.0.2.128/25", "198.51.100.0/24", "2001:db8::/64"}, sentAgain())
	s.features.Minor = 17
	require.Empty(t, sentAgain())
}
