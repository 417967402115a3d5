package policydir

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/policy"
)

func benchRecord(b *testing.B, i, port int) Record {
	parsed, err := policy.Parse(fmt.Appendf(nil, `[{"endpointSelector":{"matchLabels":{"netreap:nomad.job_id":"service-%d"}},
"ingress":[{"fromEndpoints":[{"matchLabels":{"netreap:nomad.job_id":"client-%[1]d"}}],"toPorts":[{"ports":[{"port":"%d","protocol":"TCP"}]}]}]}]`, i, port))
	if err == nil {
		err = parsed.Rules.Check(policy.Newest())
	}
	if err != nil {
		b.Fatal(err)
	}
	return Record{ID: fmt.Sprint("policy-", i), Rules: parsed.Rules.JSON()}
}

func benchLoad(b *testing.B) *Dir {
	dir, err := Open(b.TempDir())
	require.NoError(b, err)
	for i := range 5000 {
		dir.Set(benchRecord(b, i, 80))
	}
	_, err = dir.Flush(policy.Newest())
	require.NoError(b, err)
	return dir
}

func BenchmarkParseAndWrite5000(b *testing.B) {
	for b.Loop() {
		benchLoad(b)
	}
}

func BenchmarkChangeOneOf5000(b *testing.B) {
	dir := benchLoad(b)
	for i := 0; b.Loop(); i++ {
		dir.Set(benchRecord(b, i%5000, 81+i/5000))
		_, err := dir.Flush(policy.Newest())
		require.NoError(b, err)
	}
}
