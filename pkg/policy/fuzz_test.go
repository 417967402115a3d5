package policy

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// assertSafe checks what must hold for all rules that a parser accepts.
func assertSafe(t *testing.T, rules Rules) {
	t.Helper()
	stored := string(rules.JSON())
	decoded, err := Decode([]byte(stored))
	require.NoError(t, err)
	require.Equal(t, stored, string(decoded.JSON()))

	for _, agent := range []Agent{Newest(), agentAt(17), {Minor: 15}, {Minor: 19}} {
		narrowed := rules.Narrow(agent)
		require.NoError(t, narrowed.Check(agent))
		if rules.Check(agent) == nil {
			require.Equal(t, stored, string(narrowed.JSON()))
		}
		translated := narrowed.ForDirectory()
		manifest := translated.Manifest("fuzz")
		require.NotRegexp(t, `[^\n -~]`, string(manifest))
		imported, err := ReadManifest(manifest, agent)
		require.NoError(t, err, "%s", manifest)
		require.Len(t, imported, len(translated))
	}

	for _, rule := range rules {
		if direct, common := convertCommon(rule); common {
			throughJSON, err := convert(rule)
			require.NoError(t, err)
			require.Equal(t, throughJSON, direct)
		}
	}

	sent := rules.ForREST("a").JSON()
	named, others, err := RESTGroups(sent)
	require.NoError(t, err)
	require.Empty(t, others)
	require.Equal(t, string(sent), string(named["a"].ForREST("a").JSON()))

	if once, err := rules.Scope("team"); err == nil {
		twice, err := once.Scope("team")
		require.NoError(t, err)
		require.Equal(t, string(once.JSON()), string(twice.JSON()))
	}
	require.Equal(t, stored, string(rules.JSON()), "a method changed its receiver")
}

func FuzzParse(f *testing.F) {
	files, err := filepath.Glob("testdata/[mrs]*/*")
	require.NoError(f, err)
	for _, file := range files {
		data, err := os.ReadFile(file)
		require.NoError(f, err)
		f.Add(data)
	}
	for _, fields := range []string{
		`"egress":[{"toPorts":[{"ports":[{"port":"80","protocol":"TCP"}],"rules":{"http":[{"path":"\u007f\u0085\ud83d\ude00\u2028"}]}}]}]`,
		`"ingress":[{"toPorts":[{"ports":[{"port":"1","protocol":"TCP"}],"rules":{"l7proto":"a","l7":[{"<<":"b"}]}}]}],"log":{"value":"a"}`,
		`"ingress":[{"fromRequires":[{"matchLabels":{"a.b:c":"d"}}],"fromEndpoints":[{"matchExpressions":[{"key":"$a","operator":"NotIn","values":["b"]}]}]}]`,
		`"egressDeny":[{"toCIDRSet":[{"cidr":"10.0.0.0/8","except":["10.1.0.0/16"]}],"icmps":[{"fields":[{"type":8}]}]}],"labels":["a:b=c"]`,
		`"egress":[{"toFQDNs":[{"matchPattern":"*.a"}]},{"toNodes":[{}]}],"enableDefaultDeny":{"egress":false}`,
	} {
		f.Add([]byte(`[{"endpointSelector":{},` + fields + `}]`))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if parsed, err := Parse(data); err == nil {
			assertSafe(t, parsed.Rules)
			again, err := Parse(parsed.Rules.JSON())
			require.NoError(t, err)
			require.Equal(t, string(parsed.Rules.JSON()), string(again.Rules.JSON()))
		} else {
			require.NotRegexp(t, `[\x00-\x1f\x7f]`, err.Error())
		}
		if parsed, err := ParseLegacy(data); err == nil {
			assertSafe(t, parsed.Rules)
		}
	})
}
