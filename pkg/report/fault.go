package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// FaultKind names a way in which packets may disagree with the policies. The names are stable, for scripts and alerts.
type FaultKind string

// The kinds of fault. docs/enforcement.md describes each.
const (
	// FaultUnconfirmed is a node that cannot find out what its agent enforces.
	FaultUnconfirmed FaultKind = "unconfirmed"
	// FaultRulesLost is an agent that lacks rules that it was given.
	FaultRulesLost FaultKind = "rules-lost"
	// FaultStrayRules is an agent with rules that come from no stored policy.
	FaultStrayRules FaultKind = "stray-rules"
	// FaultNotEnforcing is an agent or an endpoint that is set to drop nothing.
	FaultNotEnforcing FaultKind = "not-enforcing"
	// FaultRuleVoid is a rule that the agent takes, and that its settings keep from having its effect.
	FaultRuleVoid FaultKind = "rule-void"
	// FaultEndpointStuck is an endpoint whose datapath does not take the agent's rules.
	FaultEndpointStuck FaultKind = "endpoint-stuck"
	// FaultMapFull is a workload whose rules do not fit in its policy map.
	FaultMapFull FaultKind = "policy-map-full"
	// FaultUnlabelled is a workload that cannot be given its labels.
	FaultUnlabelled FaultKind = "unlabelled"
	// FaultNoNetwork is an allocation that runs on after its network has gone.
	FaultNoNetwork FaultKind = "no-network"
	// FaultLockedOut is a host policy, or a setting, that cuts or would cut the node from its stores or from Nomad.
	FaultLockedOut FaultKind = "locked-out"
	// FaultStoreLost is an agent that cannot use its kvstore, and so takes new workloads on other nodes for strangers.
	FaultStoreLost FaultKind = "store-lost"
	// FaultStoreFull is a kvstore at its quota, in which no new workload gets an identity.
	FaultStoreFull FaultKind = "store-full"
)

// FaultKinds lists every kind.
func FaultKinds() []FaultKind {
	return []FaultKind{
		FaultUnconfirmed, FaultRulesLost, FaultStrayRules, FaultNotEnforcing, FaultRuleVoid,
		FaultEndpointStuck, FaultMapFull, FaultUnlabelled, FaultNoNetwork, FaultLockedOut, FaultStoreFull, FaultStoreLost,
	}
}

// Fault is a reason why packets on a node may disagree with the policies that it has taken.
type Fault struct {
	Kind FaultKind `json:"kind"`
	// Subject is what has it: the agent, a file, a workload.
	Subject string `json:"subject"`
	Cause   string `json:"cause"`
	Remedy  string `json:"remedy"`
}

func (f Fault) String() string { return fmt.Sprintf("%s: %s; %s", f.Subject, f.Cause, f.Remedy) }

// MaxFaultsOfAKind is how many faults of one kind a report lists. It keeps the report small, and a widespread fault from hiding the others.
const MaxFaultsOfAKind = 5

// WithFaults returns the report with those faults. Error then begins with the
// first, so that an older reader, which ignores Faults, does not take the node for healthy.
func (n Node) WithFaults(faults []Fault) Node {
	if len(faults) == 0 {
		return n
	}
	kinds, listed := FaultKinds(), map[FaultKind]int{}
	n.Faults, n.FaultCount = nil, len(faults)
	for _, f := range slices.SortedFunc(slices.Values(faults), func(a, b Fault) int {
		return cmp.Or(cmp.Compare(slices.Index(kinds, a.Kind), slices.Index(kinds, b.Kind)), cmp.Compare(a.Subject, b.Subject))
	}) {
		if listed[f.Kind]++; listed[f.Kind] <= MaxFaultsOfAKind {
			n.Faults = append(n.Faults, f)
		}
	}
	n.Error = strings.TrimSuffix(n.Faults[0].String()+"\n"+n.Error, "\n")
	return n
}

// DeliveryError is Error, less the fault that it repeats.
func (n Node) DeliveryError() string {
	if len(n.Faults) == 0 {
		return n.Error
	}
	return strings.TrimPrefix(strings.TrimPrefix(n.Error, n.Faults[0].String()), "\n")
}

// Errors is one text for each listed fault, one that counts the others, and then DeliveryError.
func (n Node) Errors() (texts []string) {
	for _, f := range n.Faults {
		texts = append(texts, f.String())
	}
	if unlisted := n.FaultCount - len(n.Faults); unlisted > 0 {
		texts = append(texts, fmt.Sprintf("%d more faults do not fit in its report: see its log", unlisted))
	}
	if err := n.DeliveryError(); err != "" {
		texts = append(texts, err)
	}
	return texts
}
