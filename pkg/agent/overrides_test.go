package agent

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/netreap/netreap/pkg/store"
)

func TestOverridesComeFirstThenTheAgentThenDefaults(t *testing.T) {
	local := Settings{
		NodeName: "node", ClusterName: "east", ClusterID: 3, PolicyDir: "/policies", Labels: []string{"nomad:tier"}, LabelPrefixFile: "/prefixes",
		KVStore: store.Settings{Kind: "consul", Options: map[string]string{"consul.address": "agents:8500"}},
	}
	for name, c := range map[string]struct {
		given  Overrides
		change func(*Settings)
	}{
		"none":             {Overrides{}, func(*Settings) {}},
		"the same store":   {Overrides{KVStore: store.Settings{Kind: "consul", Options: map[string]string{}}}, func(*Settings) {}},
		"another store":    {Overrides{KVStore: store.Settings{Kind: "etcd"}}, func(s *Settings) { s.KVStore = store.Settings{Kind: "etcd"} }},
		"the cluster":      {Overrides{ClusterName: "west", ClusterID: 4}, func(s *Settings) { s.ClusterName, s.ClusterID = "west", 4 }},
		"the directory":    {Overrides{PolicyDir: "/mine"}, func(s *Settings) { s.PolicyDir = "/mine" }},
		"half of a filter": {Overrides{LabelPrefixFile: "/mine"}, func(s *Settings) { s.Labels, s.LabelPrefixFile = nil, "/mine" }},
	} {
		want := local
		c.change(&want)
		assert.Equal(t, want, c.given.Over(local), name)
	}
	assert.Equal(t, Settings{ClusterName: "default", PolicyDir: "/var/lib/netreap/policies"}, Overrides{}.Over(Settings{}))
}
