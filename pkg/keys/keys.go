// Package keys names every key that netreap keeps in a store, and its directory
// on a node. The names are a stored format. Every prefix ends in a slash, so
// that cluster "prod" never matches "prod-2".
package keys

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

const (
	// Policies is the default prefix of policies, one a key.
	Policies = "netreap/policies/v1"
	// SinglePolicy is the default key that holds all rules in one value.
	SinglePolicy = "netreap.io/policy"
	// VariableItem is the item of a Nomad Variable that holds its policy.
	VariableItem = "policy"
	// Histories is the folder of every History.
	Histories = "netreap/history/v1/"
	// Changes holds an entry for each run of `netreap policy` that wrote something, in the policies' own store.
	// It is among the histories so that whoever may keep those needs no further right.
	Changes = Histories + "log/"
	// StatusAsk and StatusAnswer are the Nomad Variables by which a team asks the leader what the nodes enforce. A team's right to the histories covers them.
	StatusAsk    = Histories + "status-ask"
	StatusAnswer = Histories + "status-answer"
	// DefaultCluster is the cluster name of an agent that was given none.
	DefaultCluster = "default"
	// DefaultPolicyDir is where policies are written on a node whose agent names no directory, ready for its upgrade.
	DefaultPolicyDir = "/var/lib/netreap/policies"
)

// Folder gives prefix its closing slash.
func Folder(prefix string) string { return strings.TrimSuffix(prefix, "/") + "/" }

// PolicyName is the name of the policy at key. It is false for a key outside
// prefix and for a folder key, which Consul's UI leaves behind.
func PolicyName(prefix, key string, value []byte) (string, bool) {
	name, ok := strings.CutPrefix(key, Folder(prefix))
	folder := name == "" || (strings.HasSuffix(name, "/") && len(value) == 0)
	return name, ok && !folder
}

// History holds the past versions of the policy at key, in the same store. The
// key is hashed to fit the length and alphabet of a Nomad Variable's path.
//
// A mirrored variable's is among the leader's keys. The leader writes it, and
// must have no right over the versions that a rollback applies.
func History(key string) string {
	sum := sha256.Sum256([]byte(key))
	name := hex.EncodeToString(sum[:16])
	if parts := strings.SplitN(key, "/", 5); len(parts) == 5 && strings.HasPrefix(key, Cluster(parts[3]).Mirror()) {
		return Cluster(parts[3]).Tombstones() + name
	}
	return Histories + name
}

// Cluster names the keys of one Cilium cluster, in the agents' kvstore.
type Cluster string

func (c Cluster) folder(kind string) string { return "netreap/" + kind + "/v1/" + string(c) + "/" }

// Election is where candidates for leader queue.
func (c Cluster) Election() string { return "service/netreaper/leader/" + string(c) }

// Reports holds a leased report.Node for each running operator, by node name.
func (c Cluster) Reports() string { return c.folder("status") }

// LeaderReport is the leased report.Leader.
func (c Cluster) LeaderReport() string { return c.folder("leader") + "report" }

// Tombstones holds the History of each mirrored variable that `netreap policy` deleted.
func (c Cluster) Tombstones() string { return c.folder("leader") + "deleted/" }

// Nodes holds a report.Registration for each node that ever ran the operator, by node name.
func (c Cluster) Nodes() string { return c.folder("nodes") }

// NodeEntries holds the entry that each cilium-agent writes for its node, by node name.
func (c Cluster) NodeEntries() string { return "cilium/state/nodes/v1/" + string(c) + "/" }

// Config holds the cluster's place in a ClusterMesh, which the leader writes and peers read.
func (c Cluster) Config() string { return "cilium/cluster-config/" + string(c) }

// Confirmations holds a key for each held removal that was released, by report.Hold.ID.
func (c Cluster) Confirmations() string { return c.folder("confirm") }

// Ranges holds the address pool and its claims.
func (c Cluster) Ranges() string { return c.folder("ipam") }

// Mirror holds a report.Variable for each Nomad Variable, as "<namespace>/<name>".
func (c Cluster) Mirror() string { return c.folder("variables") }

// MirrorRegion names the Nomad region whose variables are mirrored.
func (c Cluster) MirrorRegion() string { return c.folder("leader") + "mirror-region" }

// Services holds all that pkg/service stores.
func (c Cluster) Services() string { return c.folder("services") }

// JobPolicies holds a leased jobpolicy.Policy for each that a node enforces, as "<node>/<hash>".
func (c Cluster) JobPolicies() string { return c.folder("jobs") }

// Server holds the machines and tokens of `netreap server`.
func (c Cluster) Server() string { return c.folder("server") }

// Flows holds all that pkg/flow stores.
func (c Cluster) Flows() string { return c.folder("flows") }

// SeenChanges holds the writes to policies that a leader has seen.
func (c Cluster) SeenChanges() string { return c.folder("leader") + "changes/" }

// MirrorComplete exists once a leader has mirrored every variable.
func (c Cluster) MirrorComplete() string { return c.Mirror() + ".complete" }
