//go:build faults

// Package faults breaks a lab in seeded ways, and reports which invariants of netreap break with it.
package faults

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/test/lab"
)

// setup is an agent, and where the policies are. The agents' kvstore is etcd.
type setup struct {
	name     string
	agent    lab.Version
	policies lab.Store
	// server makes that etcd a `netreap server`.
	server bool
}

func setups() []setup {
	return []setup{
		{"1.20-etcd", lab.Cilium120, lab.Etcd, false},
		{"1.20-consul", lab.Cilium120, lab.Consul, false},
		{"1.20-server", lab.Cilium120, lab.Etcd, true},
		{"1.15-etcd", lab.Cilium115, lab.Etcd, false},
	}
}

// TestFaults injects NETREAP_FAULTS_COUNT faults on each set-up.
func TestFaults(t *testing.T) {
	seed := number(t, "NETREAP_FAULTS_SEED", int(time.Now().Unix()))
	count := number(t, "NETREAP_FAULTS_COUNT", 70)
	var sizes []int
	for size := range strings.SplitSeq(cmp.Or(os.Getenv("NETREAP_FAULTS_AT_ONCE"), "1,2,2,4"), ",") {
		sizes = append(sizes, positive(t, "NETREAP_FAULTS_AT_ONCE", size))
	}
	names := strings.FieldsFunc(os.Getenv("NETREAP_FAULTS_KINDS"), func(r rune) bool { return r == ',' })
	for _, s := range setups() {
		t.Run(s.name, func(t *testing.T) {
			t.Logf("to run it again: NETREAP_FAULTS_SEED=%d NETREAP_FAULTS_COUNT=%d NETREAP_FAULTS_AT_ONCE=%s NETREAP_FAULTS_KINDS=%s make faults RUN=%s",
				seed, count, os.Getenv("NETREAP_FAULTS_AT_ONCE"), strings.Join(names, ","), t.Name())
			requireSurvival(t, s, uint64(seed), plan(uint64(seed), kindsOf(t, s, names...), count, sizes))
		})
	}
}

// TestShort is for CI: the faults that end soonest, in pairs.
func TestShort(t *testing.T) {
	s, seed := setups()[0], uint64(number(t, "NETREAP_FAULTS_SEED", 1))
	kinds := kindsOf(t, s, "operator-killed-writing", "bad-policy-store-down", "etcd-compacted", "prefix-wiped",
		"etcd-silent", "directory-full", "agent-500", "token-revoked", "apply-killed")
	requireSurvival(t, s, seed, plan(seed, kinds, len(kinds), []int{2}))
}

func requireSurvival(t *testing.T, s setup, seed uint64, rounds []round) {
	result := startCluster(t, s, seed, rounds).run(t, rounds, false)
	t.Log(result)
	require.Empty(t, result.broken(), "invariants were broken")
}

// kindsOf picks the named kinds, or with no names all, that apply to a set-up.
func kindsOf(t *testing.T, s setup, names ...string) []kind {
	kinds := allKinds(s.policies)
	for _, name := range names {
		require.True(t, slices.ContainsFunc(kinds, func(k kind) bool { return k.name == name }), "there is no kind of fault %q: see docs/faults.md", name)
	}
	kinds = slices.DeleteFunc(kinds, func(k kind) bool {
		// A server mends a full etcd by itself, and has tests for that.
		return (k.name == "etcd-full" && s.server) || (k.needsConsul && s.policies != lab.Consul) || cmp.Or(k.agent, s.agent) != s.agent || (len(names) > 0 && !slices.Contains(names, k.name))
	})
	if len(kinds) == 0 {
		t.Skipf("none of %q applies to %s", names, s.name)
	}
	return kinds
}

func number(t *testing.T, variable string, otherwise int) int {
	return positive(t, variable, cmp.Or(os.Getenv(variable), strconv.Itoa(otherwise)))
}

func positive(t *testing.T, variable, text string) int {
	n, err := strconv.Atoi(text)
	require.True(t, err == nil && n > 0, "%s holds %q: give a whole number above 0", variable, text)
	return n
}
