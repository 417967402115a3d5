package lockout

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/policy"
)

// TestInvariant16NoPolicyCutsANodeOff takes each verdict from Cilium's policy engine.
func TestInvariant16NoPolicyCutsANodeOff(t *testing.T) {
	peers := []string{
		"", "toEntities: [all]", "toEntities: [world]", "toEntities: [remote-node]", "toEntities: [host]", "toEntities: [cluster]",
		"toCIDR: [192.0.2.0/24]", "toCIDR: [198.51.100.0/24]", "toCIDR: [0.0.0.0/0]", "toCIDRSet: [{cidr: 192.0.2.0/24, except: [192.0.2.0/30]}]",
		"toEndpoints: [{}]", "toEndpoints: [{matchLabels: {nomad:tier: db}}]", "toEndpoints: [{matchExpressions: [{key: nomad:tier, operator: DoesNotExist}]}]",
	}
	ports := []string{"", `{port: "2379"}`, `{port: "4647", protocol: TCP}`, `{port: "2379", protocol: UDP}`, `{port: "2000", endPort: 5000}`, `{port: "0", protocol: TCP}`}
	starts := []Set{{}, hostRules(t, "needs", toServers), hostRules(t, "new", toServers), hostRules(t, "nodes", toNodes, "new", toKVStore)}
	cuts := 0
	for _, section := range []string{"egress", "egressDeny", "enableDefaultDeny: {egress: false}, egressDeny"} {
		for _, peer := range peers {
			for _, port := range ports {
				entry := peer
				if port != "" {
					entry = "toPorts: [{ports: [" + port + "]}], " + peer
				}
				rule := fmt.Sprintf("%s: [{%s}]", section, entry)
				for n, start := range starts {
					w, wanted := newWorld(t, start), start.Clone()
					wanted["new"] = hostRules(t, "new", rule)["new"]
					w.run(wanted, 0)
					for _, had := range w.had {
						require.Empty(t, w.dropped(had), "%s, from start %d, was enforced", rule, n)
					}
					if len(w.dropped(wanted)) == 0 {
						require.Empty(t, w.faults, "%s, from start %d, cuts nothing", rule, n)
						w.requireSound(wanted)
					} else {
						cuts++
						w.requireFault("new", "refused")
					}
				}
			}
		}
	}
	require.Greater(t, cuts, 100)
}

func TestARefusalHoldsUpOnlyWhatItMust(t *testing.T) {
	w := newWorld(t, hostRules(t, "old", `ingress: [{toPorts: [{ports: [{port: "80"}]}]}]`))
	w.run(hostRules(t, "cut", toNodes, "ssh", sshOnly), 0)
	w.requireFault("cut", "TCP 192.0.2.1:2379")
	require.Contains(t, w.faults[0].Remedy, "toCIDR: [192.0.2.1/32], toPorts: [{ports: [{port: 2379, protocol: TCP}]}]")
	w.requireFault("old", "keeps the host rules")
	require.Equal(t, []string{"old", "ssh"}, w.enforced().Differing(nil))

	mended := hostRules(t, "cut", toNodes, "ssh", sshOnly, "remedy", w.needs[0].Entry())
	w.run(mended, 0)
	w.requireSound(mended)
}

func TestAnUnforeseenCutIsUndone(t *testing.T) {
	w, wanted := newWorld(t, Set{}), hostRules(t, "a", toServers)
	w.natPort = 12379
	w.run(wanted, 0)
	require.Empty(t, w.enforced())
	w.requireFault("a", "undone: it cut the node off from the kvstore")

	w.restart()
	w.run(wanted, time.Hour)
	require.Empty(t, w.enforced())
	w.requireFault("a", "undone")
	require.Less(t, len(w.had), 16, "each try cuts the node for a moment, so they must be few")

	w.natPort = 0
	w.run(wanted, longestPause+lookInterval)
	w.requireSound(wanted)
}

func TestTheNextOperatorEndsATrial(t *testing.T) {
	w, wanted := newWorld(t, Set{}), hostRules(t, "a", toServers)
	w.natPort = 12379
	ctx, kill := context.WithCancel(t.Context())
	w.onEnforce = kill
	require.ErrorIs(t, w.guard.Move(ctx, wanted), context.Canceled)
	require.Equal(t, wanted, w.enforced())
	w.restart()
	w.run(wanted, 0)
	require.Empty(t, w.enforced())
	w.requireFault("a", "undone")
}

func TestACutWithNoChangeIsUndone(t *testing.T) {
	t.Run("the rules are older than the firewall", func(t *testing.T) {
		wanted := hostRules(t, "a", toNodes+", "+sshOnly)
		w := newWorld(t, wanted)
		w.run(wanted, 0)
		require.Equal(t, hostRules(t, "a", sshOnly), w.enforced(), "ingress stays closed")
		w.requireFault("a", "refused")
	})
	t.Run("the server moves", func(t *testing.T) {
		wanted := hostRules(t, "a", toServers)
		w := newWorld(t, wanted)
		w.run(wanted, time.Minute)
		w.needs[0] = tcp(kvstore, policy.LabelWorld, "192.0.2.2", 2379)
		w.run(wanted, 2*lookInterval)
		require.Empty(t, w.dropped(w.enforced()))
		w.requireFault("a", "192.0.2.2")
	})
	t.Run("the server was away during the trial", func(t *testing.T) {
		w, wanted := newWorld(t, Set{}), hostRules(t, "a", toServers)
		w.natPort, w.down = 12379, []string{kvstore}
		w.run(wanted, 0)
		w.requireSound(wanted)
		w.down = nil
		w.run(wanted, 2*lookInterval)
		require.Empty(t, w.enforced())
		w.requireFault("a", "undone")
	})
	t.Run("the rules keep the node from finding the server", func(t *testing.T) {
		wanted := hostRules(t, "a", toKVStore)
		w := newWorld(t, wanted)
		w.needs[1] = Assumed(nomad, 4647)
		w.run(wanted, 0)
		w.requireSound(wanted)
		w.run(wanted, lookInterval)
		require.Empty(t, w.enforced())
		w.requireFault("a", "Nomad (TCP port 4647)")
	})
}

func TestAnOutageLiftsNoProvenRule(t *testing.T) {
	w, wanted := newWorld(t, Set{}), hostRules(t, "a", toServers)
	w.run(wanted, time.Minute)
	w.down = []string{kvstore, nomad}
	w.run(wanted, time.Hour)
	w.restart()
	w.run(wanted, time.Hour)
	require.Equal(t, []Set{{}, wanted}, w.had)
	w.requireSound(wanted)
}

func TestAnOutageDuringATrialLiftsRulesOnlyForAMomentAndSaysSo(t *testing.T) {
	w, wanted := newWorld(t, Set{}), hostRules(t, "a", toServers)
	w.onEnforce = func() { w.down = []string{kvstore} }
	for range 360 {
		w.run(wanted, lookInterval)
		w.requireSound(wanted)
	}
	lifts := 0
	for n, had := range w.had[1:] {
		if !had.equal(wanted) {
			lifts++
			require.NotEmpty(t, w.reported[n+1])
		}
	}
	require.True(t, lifts > 0 && lifts < 12, "%d", lifts)

	// Once the server has answered under the rules, they are beyond doubt.
	w.down = nil
	w.run(wanted, longestPause+lookInterval)
	before := len(w.had)
	w.down = []string{kvstore}
	w.run(wanted, time.Hour)
	require.Len(t, w.had, before)
}

func TestAServerThatReturnsAtTheWrongMomentCostsNoRule(t *testing.T) {
	w, wanted := newWorld(t, Set{}), hostRules(t, "a", toServers)
	w.onEnforce = func() { w.down, w.onEnforce = []string{kvstore}, func() { w.down = nil } }
	w.run(wanted, 0)
	w.requireFault("a", "undone")
	w.run(wanted, 2*firstPause)
	w.requireSound(wanted)
}

func TestAdvise(t *testing.T) {
	needs := []Need{Foreseen(kvstore, "192.0.2.1:2379"), Assumed(nomad, 4647)}
	toWorld := `egress: [{toEntities: [world]}]`
	for name, c := range map[string]struct {
		before, after Set
		warned        []string
	}{
		"closes egress":                {nil, hostRules(t, "a", toNodes), []string{"a", "a"}},
		"forgets Nomad":                {nil, hostRules(t, "a", toKVStore), []string{"a"}},
		"another policy allows":        {nil, hostRules(t, "a", toNodes, "b", toWorld), nil},
		"that policy is deleted":       {hostRules(t, "a", toNodes, "b", toWorld), hostRules(t, "a", toNodes), []string{"b", "b"}},
		"both are deleted":             {hostRules(t, "a", toNodes, "b", toWorld), Set{}, nil},
		"ingress only":                 {nil, hostRules(t, "a", sshOnly), nil},
		"beside an older refusal":      {hostRules(t, "a", toNodes), hostRules(t, "a", toNodes, "b", sshOnly), nil},
		"a range that may hold Nomad":  {nil, hostRules(t, "a", `egress: [{toCIDR: [192.0.2.0/24]}]`), nil},
		"a range without the kvstore":  {nil, hostRules(t, "a", `egress: [{toCIDR: [10.0.0.0/8]}]`), []string{"a"}},
		"a deny of the kvstore's port": {nil, hostRules(t, "a", toWorld, "b", `egressDeny: [{toPorts: [{ports: [{port: "2379"}]}]}]`), []string{"b"}},
	} {
		var warned []string
		for id, warnings := range Advise(c.before, c.after, needs...) {
			warnings = slices.DeleteFunc(warnings, func(w string) bool { return !strings.HasPrefix(w, "lock-out") })
			warned = append(warned, slices.Repeat([]string{id}, len(warnings))...)
		}
		require.Equal(t, c.warned, warned, name)
	}
}

func TestAdviseOfTunnels(t *testing.T) {
	for rules, entry := range map[string]string{
		`ingress: [{}]`: "ingress: [{fromEntities: [remote-node], toPorts: [{ports: [{port: 8472, protocol: UDP}]}]}]",
		toKVStore:       "egress: [{toEntities: [remote-node], toPorts: [{ports: [{port: 8472, protocol: UDP}]}]}]",
		toNodes:         "",
		`ingress: [{fromEntities: [remote-node], toPorts: [{ports: [{port: "6081", protocol: UDP}]}]}]`: "",
	} {
		warnings := Advise(nil, hostRules(t, "a", rules))["a"]
		if entry == "" {
			require.Empty(t, warnings, rules)
			continue
		}
		require.Len(t, warnings, 1, rules)
		require.Contains(t, warnings[0], entry)
	}
}
