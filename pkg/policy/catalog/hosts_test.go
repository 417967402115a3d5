package catalog

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/policy"
)

func TestAHostRuleIsFoundInAnyCaseThatParses(t *testing.T) {
	value := []byte(`[{"NodeSelector": {}, "egress": [{}]}]`)
	parsed, err := policy.ParseLegacy(value)
	require.NoError(t, err)
	require.NotNil(t, parsed.Rules[0].NodeSelector)
	require.True(t, mayHaveHostRules(value))
}
