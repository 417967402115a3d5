package agent

import (
	"cmp"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/store"
)

// Overrides are the settings that netreap's flags may give in place of the agent's. What is empty is inherited.
type Overrides struct {
	KVStore         store.Settings
	ClusterName     string
	ClusterID       uint32
	PolicyDir       string
	Labels          []string
	LabelPrefixFile string
}

// Over returns the settings in force: the overrides, then what the agent says,
// then the defaults. With no agent to ask, inherited is the zero Settings.
// The operator and every command inherit through this, and find the policy
// store from the result with store.Settings.ApartFrom.
func (o Overrides) Over(inherited Settings) Settings {
	s := inherited
	s.KVStore = o.KVStore.Over(inherited.KVStore)
	s.ClusterName = cmp.Or(o.ClusterName, inherited.ClusterName, keys.DefaultCluster)
	s.ClusterID = cmp.Or(o.ClusterID, inherited.ClusterID)
	s.PolicyDir = cmp.Or(o.PolicyDir, inherited.PolicyDir, keys.DefaultPolicyDir)
	if o.HasFilter() {
		s.Labels, s.LabelPrefixFile = o.Labels, o.LabelPrefixFile
	}
	return s
}

// HasFilter says whether the overrides name a label filter, which replaces the agent's whole.
func (o Overrides) HasFilter() bool { return len(o.Labels) > 0 || o.LabelPrefixFile != "" }
