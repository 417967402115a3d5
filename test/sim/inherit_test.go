package sim_test

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/servers"
	"github.com/netreap/netreap/test/sim"
)

// storeWith puts one policy of that name in a store, and returns the store's options as a flag takes them.
func storeWith(t *testing.T, settings store.Settings, name string) string {
	require.NoError(t, servers.Open(t, settings).Commit(t.Context(), nil, []store.Op{putOp(name, allow("web", "friend"))}))
	options, err := json.Marshal(settings.Options)
	require.NoError(t, err)
	return string(options)
}

func TestCommandsFindThePolicyStoreAsTheOperatorDoes(t *testing.T) {
	t.Parallel()
	netreap, err := binary()
	require.NoError(t, err)
	etcd, consul, other := servers.Etcd(t), servers.Consul(t), servers.Consul(t)
	etcdOptions := storeWith(t, etcd, "in-etcd")
	storeWith(t, consul, "in-consul")
	otherOptions := storeWith(t, other, "in-other")
	toOther := []string{"CONSUL_HTTP_ADDR=" + other.Options["consul.address"]}

	for name, c := range map[string]struct {
		agent     store.Settings
		agentAway bool
		env, args []string
		want      string
	}{
		"the agent's Consul":            {agent: consul, args: []string{"--policy-store=consul"}, want: "in-consul"},
		"the agent's etcd":              {agent: etcd, args: []string{"--policy-store=etcd"}, want: "in-etcd"},
		"the agent's kind of store":     {agent: consul, args: []string{"--policy-store-opts=" + otherOptions}, want: "in-other"},
		"the agent's, by other options": {agent: consul, args: []string{"--policy-store=consul", "--kvstore-opts=" + otherOptions}, want: "in-other"},
		"the shell's Consul":            {agent: consul, env: toOther, args: []string{"--policy-store=consul"}, want: "in-other"},
		"Consul beside etcd":            {agent: etcd, env: toOther, args: []string{"--policy-store=consul"}, want: "in-other"},
		"no flag":                       {agent: consul, env: toOther, want: "in-consul"},
		"no agent":                      {agent: consul, agentAway: true, args: []string{"--policy-store=etcd", "--policy-store-opts=" + etcdOptions}, want: "in-etcd"},
		"--kvstore asks no agent":       {agent: consul, env: toOther, args: []string{"--kvstore=consul"}, want: "in-other"},
	} {
		t.Run(name, func(t *testing.T) {
			node, err := sim.NewNode(15, c.agent)
			require.NoError(t, err)
			defer func() { assert.NoError(t, node.Close()) }()
			if c.agentAway {
				node.Agent.Stop()
			}
			cmd := node.Command(netreap, append([]string{"policy", "list"}, c.args...)...)
			cmd.Env = append(cmd.Env, c.env...)
			out, err := cmd.CombinedOutput()
			require.NoError(t, err, "%s", out)
			require.Contains(t, string(out), c.want)
		})
	}
}

func TestConfigShowsWhatTheOperatorInherits(t *testing.T) {
	t.Parallel()
	netreap, err := binary()
	require.NoError(t, err)
	node, err := sim.NewNode(20, store.Settings{Kind: "etcd", Options: map[string]string{"etcd.config": "/agent.yaml"}})
	require.NoError(t, err)
	defer func() { assert.NoError(t, node.Close()) }()

	for _, c := range []struct {
		args []string
		want map[string]string
	}{
		{nil, map[string]string{"kvstore": "etcd from the agent", "cluster-name": "simulated from the agent"}},
		{[]string{"--kvstore-opts={}"}, map[string]string{"kvstore-opts": "etcd.config=/agent.yaml from the agent"}},
		{[]string{"--kvstore=consul"}, map[string]string{"kvstore": "consul from flag", "kvstore-opts": " from default"}},
		{[]string{"--role=cluster", "--kvstore=consul"}, map[string]string{"cluster-name": "default from default"}},
	} {
		out, err := node.Command(netreap, slices.Concat([]string{"config", "-o", "json"}, c.args)...).Output()
		require.NoError(t, err)
		var rows []struct{ Name, Value, Origin string }
		require.NoError(t, json.Unmarshal(out, &rows))
		got := map[string]string{}
		for _, row := range rows {
			got[row.Name] = row.Value + " from " + row.Origin
		}
		maps.DeleteFunc(got, func(name, _ string) bool { return c.want[name] == "" })
		assert.Equal(t, c.want, got, c.args)
	}
}
