//go:build faults

package faults

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/test/tools"
)

// TestMutants shows that the suite can fail, on operators built with one safeguard taken out.
func TestMutants(t *testing.T) {
	for _, m := range []struct {
		name, file, code, mutation, fault string
		breaks                            []invariant
	}{
		{"no-limit-on-removals", "pkg/guard/guard.go", "going > g.Limit.Count", "false", nearlyWiped,
			[]invariant{refusedStaysOut, aliveStays}},
		{"no-identities-in-reports", "pkg/identities/use.go", "case u.numbers[number]:", "case false:", "claims-lost",
			[]invariant{aliveStays}},
		{"no-selector-translation", "pkg/policy/translate.go", "peer.withoutAggregates().outsideKubernetes()", "peer", "operator-killed",
			[]invariant{refusedStaysOut, allowedPasses}},
		{"no-read-back", "cells/policy/readback.go", "	asking, cancel := context.WithTimeout(ctx, blindFor)\n", "	return r.Client.Endpoints(ctx)\n	asking, cancel := context.WithTimeout(ctx, blindFor)\n", "audit-mode",
			[]invariant{greenIsTrue, harmShows}},
	} {
		t.Run(m.name, func(t *testing.T) {
			t.Setenv("NETREAP_LAB_BINARY", buildMutant(t, m.file, m.code, m.mutation))
			s := setups()[0]
			rounds := plan(1, kindsOf(t, s, m.fault), 1, []int{1})
			rounds[0][0].length = grace
			result := startCluster(t, s, 1, rounds).run(t, rounds, true)
			t.Log(result)
			require.Subset(t, result.broken(), m.breaks)
		})
	}
}

func buildMutant(t *testing.T, file, code, mutation string) string {
	root, err := tools.Root()
	require.NoError(t, err)
	original, dir := filepath.Join(root, file), t.TempDir()
	source, err := os.ReadFile(original)
	require.NoError(t, err)
	require.Equal(t, 1, strings.Count(string(source), code), "%s must hold %q once: bring the mutant up to date", file, code)

	mutated, overlay, binary := filepath.Join(dir, "mutated.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "netreap")
	replace, err := json.Marshal(map[string]map[string]string{"Replace": {original: mutated}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(mutated, []byte(strings.Replace(string(source), code, mutation, 1)), 0o600))
	require.NoError(t, os.WriteFile(overlay, replace, 0o600))
	build := exec.CommandContext(t.Context(), "go", "build", "-overlay", overlay, "-o", binary, "./operator")
	build.Dir, build.Env = root, append(os.Environ(), "CGO_ENABLED=0")
	require.NoError(t, tools.Run(build))
	return binary
}
