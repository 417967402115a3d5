//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/test/lab"
)

// testKeys shows that every key under the prefix is a policy unless it is a folder, and that a key outside the prefix is not.
func (s *site) testKeys(t *testing.T) {
	names := []string{"Twin", "twin", "team/a/b", "CAPITALS", "with space", "dotted.name.yaml", "..", "../up", "größe-规则", strings.Repeat("k", 300)}
	var want []lab.Expectation
	for i, name := range names {
		port := 9000 + uint16(i)
		s.put(t, name, ruleList(allowRule("web", "friend", port)))
		want = append(want, passes(s.friend, s.web, port))
	}
	s.putKey(t, keys.Policies+"0/neighbour", ruleList(allowRule("web", "stranger", portA)))
	s.putKey(t, keys.Folder(keys.Policies)+"a-folder/", "")
	want = append(want, blocked(s.stranger, s.web, portA))
	s.sync(t)
	awaitVerdicts(t, want...)
	require.NotContains(t, s.web.Node.OperatorLog(), "a-folder")

	for _, name := range []string{"Twin", ".."} {
		s.remove(t, name)
		want[slices.Index(names, name)].Pass = false
	}
	awaitVerdicts(t, want...)
}
