// Package report holds what operators publish in the kvstore for each other
// and for the command line. The JSON is a stored format.
package report

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Names of the policy sources, the keys of Node.Sources.
const (
	SourcePrefix    = "prefix"
	SourceKey       = "key"
	SourceVariables = "variables"
)

// Node is one operator's report.
type Node struct {
	// Name is the node's name in Cilium.
	Name    string `json:"name"`
	NomadID string `json:"nomadID,omitempty"`
	Version string `json:"version"`
	// Agent is the agent's version, and Delivery is "directory" or "rest".
	Agent    string `json:"agent,omitempty"`
	Delivery string `json:"delivery,omitempty"`
	// PolicyMapSize is how many entries an endpoint's policy map holds. Older nodes leave it out.
	PolicyMapSize int `json:"policyMapSize,omitempty"`
	// Sources says what the agent has confirmed and its endpoints enforce.
	Sources  map[string]Source `json:"sources,omitempty"`
	Policies int               `json:"policies"`
	// Problems lists at most MaxProblems of ProblemCount, the newest first.
	Problems     []Problem `json:"problems,omitempty"`
	ProblemCount int       `json:"problemCount,omitempty"`
	// Instead has the rules that the node enforces in place of refused policies, by their names, as far as MaxInsteadBytes allows.
	Instead map[string]json.RawMessage `json:"instead,omitempty"`
	Holds   []Hold                     `json:"holds,omitempty"`
	// Identities are those of the node's workloads. Empty means that it has none, and nil that it does not say.
	Identities []uint32 `json:"identities,omitzero"`
	// Network is nil from an older node, and until the agent has been read back.
	Network   *Network  `json:"network,omitempty"`
	Labelling Labelling `json:"labelling,omitzero"`
	// Labels are the node's own. They are set only while some nodeSelector asks about them, and have only the meta that selectors name.
	Labels []string `json:"labels,omitempty"`
	// Flows is nil from a node without --flows.
	Flows *Recording `json:"flows,omitempty"`
	// Faults lists at most MaxFaultsOfAKind of each kind, and FaultCount counts them all. Older nodes leave both out.
	Faults     []Fault `json:"faults,omitempty"`
	FaultCount int     `json:"faultCount,omitempty"`
	// Error is the first of Faults, and why the node cannot bring the agent up to date, if it cannot.
	Error string `json:"error,omitempty"`
}

// MaxProblems keeps a report small whatever is in the store.
const MaxProblems = 20

// MaxInsteadBytes bounds the rules in Node.Instead.
const MaxInsteadBytes = 16 << 10

// Source is the state of one policy source that a node enforces, except for the policies in Node.Problems.
type Source struct {
	// Store is the store's kind, and Prefix the folder or key that is read.
	Store    string `json:"store"`
	Prefix   string `json:"prefix"`
	Revision uint64 `json:"revision"`
	// Digest is the Digest of the source's policies. It is empty while the node is not known to enforce any one state.
	Digest string `json:"digest"`
	// Values is the Digest of the same policies, each with its Sum in place of its revision.
	// It tells states apart after a restored store has reused a revision. Older nodes leave it out.
	Values string `json:"values,omitempty"`
}

// Sum identifies a stored value.
func Sum(value []byte) uint64 {
	sum := sha256.Sum256(value)
	return binary.LittleEndian.Uint64(sum[:])
}

// What a node enforces in place of a policy that has a Problem.
const (
	EnforcingNothing  = "nothing"
	EnforcingLastGood = "last good version"
	EnforcingLegacy   = "as the older Netreap did"
	EnforcingKept     = "only the rules that it lost in that change"
	EnforcingBoth     = "this version and the rules that it dropped"
	EnforcingNarrowed = "last good version, less what this agent cannot enforce"
)

// Problem is a stored policy that a node does not enforce as written.
type Problem struct {
	Source    string `json:"source"`
	Key       string `json:"key"`
	Revision  uint64 `json:"revision"`
	Reason    string `json:"reason"`
	Enforcing string `json:"enforcing"`
}

// NewestFirst orders problems.
func NewestFirst(a, b Problem) int {
	return cmp.Or(cmp.Compare(b.Revision, a.Revision), cmp.Compare(a.Key, b.Key))
}

// Hold is a set of removals that a guard stopped. Writing the key ID under
// keys.Cluster.Confirmations releases it.
type Hold struct {
	ID     string   `json:"id"`
	Kind   string   `json:"kind"`
	Count  int      `json:"count"`
	Of     int      `json:"of"`
	Sample []string `json:"sample"`
	// Reason says why they are held. It is empty if they are held only for being too many.
	Reason string `json:"reason,omitempty"`
}

// String says how many of what are held, and why.
func (h Hold) String() string {
	text := fmt.Sprintf("%d of %d %s", h.Count, h.Of, h.Kind)
	if h.Reason != "" {
		text += " (" + h.Reason + ")"
	}
	return text
}

// WithHold returns a copy of holds in which hold replaces the one of that kind. A nil hold removes it.
func WithHold(holds []Hold, kind string, hold *Hold) []Hold {
	var next []Hold
	for _, other := range holds {
		if other.Kind != kind {
			next = append(next, other)
		}
	}
	if hold != nil {
		next = append(next, *hold)
	}
	slices.SortFunc(next, func(a, b Hold) int { return strings.Compare(a.Kind, b.Kind) })
	return next
}

// Leader is the leader's report.
type Leader struct {
	Name  string    `json:"name"`
	Since time.Time `json:"since"`
	Holds []Hold    `json:"holds,omitempty"`
	// Findings are faults that only the leader can see, such as overlapping ranges.
	Findings []string `json:"findings,omitempty"`
	// Drained names the nodes with no report that Nomad, at the leader's last look, had drained of all workloads.
	Drained []string `json:"drained,omitempty"`
}

// Registration marks a Cilium node as one of Nomad's. Unlike a report, it outlives the operator.
type Registration struct {
	NomadID string `json:"nomadID"`
	// Region is Nomad's. Older nodes leave it out.
	Region string `json:"region,omitempty"`
	// ClusterID and MaxClusters are the agent's, for a leader that has none beside it.
	ClusterID   uint32 `json:"clusterID,omitempty"`
	MaxClusters uint32 `json:"maxClusters,omitempty"`
	// Since is when the key was created. A node compares it with the time that it remembers, to notice a wiped or replaced kvstore.
	Since time.Time `json:"since,omitzero"`
	// Drained is a leader's note that Nomad had drained the node, for when Nomad has forgotten it. An operator that starts there drops it.
	Drained bool `json:"drained,omitempty"`
}

// Variable is the mirror of one Nomad Variable.
type Variable struct {
	ModifyIndex uint64 `json:"modifyIndex"`
	ModifyTime  int64  `json:"modifyTime"`
	Policy      string `json:"policy"`
	// Orphaned marks a variable that Nomad lost with its state. It stays until it is written again.
	Orphaned bool `json:"orphaned,omitempty"`
}

// Digest identifies a set of keys at their revisions, in any order. Unlike
// the highest revision, it also changes when a key is deleted.
type Digest [12]byte

// Toggle adds a key to the set, or takes it out again.
func (d *Digest) Toggle(key string, revision uint64) {
	sum := sha256.Sum256(binary.LittleEndian.AppendUint64([]byte(key), revision))
	for i := range d {
		d[i] ^= sum[i]
	}
}

func (d Digest) String() string { return hex.EncodeToString(d[:]) }
