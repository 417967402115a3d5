package inquiry

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/policy/expect"
)

func FuzzPorts(f *testing.F) {
	for _, port := range []string{"80", "53/udp", "http", "icmp", "8/icmpv6", "1-9/sctp", "any/udp"} {
		f.Add(port)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if q, err := parsePort(text); err == nil {
			require.NotEqual(t, q.port == 0, q.label == "", "a number or a label")
			again, err := parsePort(q.String())
			require.NoError(t, err)
			require.Equal(t, q, again)
		}
		spans, _ := parseSpans(expect.Test{Ports: []expect.Word{{Text: text}}})
		for _, s := range spans {
			require.True(t, s.last == 0 || s.port > 0 && s.port <= s.last, "%+v", s)
		}
	})
}
