// Package diagnose checks the chain from Nomad and the stores to the agent,
// and says how to fix what it finds. It changes no key, file or endpoint.
package diagnose

import (
	"context"
	"fmt"
	"time"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/store"
)

// Check names a kind of finding. The names are stable, for scripts and alerts.
type Check string

// The checks, besides one for each report.FaultKind and service.ProblemKind. docs/troubleshooting.md describes each.
const (
	AgentUnreachable   Check = "agent-unreachable"
	AgentVersion       Check = "agent-version"
	IdentityMode       Check = "identity-mode"
	PolicyDirUnset     Check = "policy-dir-unset"
	PolicyDirMissing   Check = "policy-dir-missing"
	PolicyDirDiffers   Check = "policy-dir-differs"
	PolicyDirVolatile  Check = "policy-dir-volatile"
	StoreFiles         Check = "store-files"
	StoreSettings      Check = "store-settings"
	StoreFull          Check = "store-full"
	Unreachable        Check = "unreachable"
	TLSRequired        Check = "tls-required"
	TLSNotOffered      Check = "tls-not-offered"
	TLSUnknownCA       Check = "tls-unknown-ca"
	TLSExpired         Check = "tls-expired"
	TLSName            Check = "tls-name"
	TLSClient          Check = "tls-client-certificate"
	ACL                Check = "acl"
	CNIPlugin          Check = "cni-plugin"
	CNIConfig          Check = "cni-config"
	CNICheck           Check = "cni-check"
	CNICheckOff        Check = "cni-check-off"
	CheckCut           Check = "check-cut"
	MappedService      Check = "mapped-service"
	BPFFS              Check = "bpffs"
	EndpointInit       Check = "endpoint-init"
	ClusterName        Check = "cluster-name"
	RangesOverlap      Check = "ranges-overlap"
	IdentitiesLow      Check = "identities-low"
	PolicySelectsNone  Check = "policy-selects-nothing"
	PolicyRefused      Check = "policy-refused"
	RemovalsHeld       Check = "removals-held"
	NoLeader           Check = "no-leader"
	NodeNotUpToDate    Check = "node-not-up-to-date"
	OperatorNotRunning Check = "operator-not-running"
	SecondOperator     Check = "second-operator"
	Flows              Check = "flows"
)

// Finding is one fault.
type Finding struct {
	Check Check `json:"check"`
	// Subject is what has it: a dependency, a file, a policy.
	Subject string `json:"subject"`
	Problem string `json:"problem"`
	Fix     string `json:"fix"`
}

// Report is the result of a Run.
type Report struct {
	Findings []Finding `json:"findings"`
	// Skipped says what could not be checked, and why.
	Skipped []string `json:"skipped"`
}

// Target is an operator's settings. What is empty is inherited from the agent.
type Target struct {
	// Agent is nil for an operator that serves no node. Campaigns says that it may lead.
	Agent     *agent.Client
	Campaigns bool
	// Own is the running operator's report, if it makes the checks. It is newer than the kvstore's copy, and needs no kvstore.
	Own report.Node

	KVStore, PolicyStore store.Settings
	ClusterName          string
	PolicyDir            string
	Sources              func(keys.Cluster) []ledger.Source

	Nomad       *nomad.Client
	NomadNodeID string
	Variables   bool
	CNI         nomad.CNIFolders

	// Services is --services, and OwnServiceProblems are what the running operator has found.
	Services           bool
	OwnServiceProblems []service.Problem
	// Records is --flows, and JobPolicies says that --job-policies is on.
	Records, JobPolicies bool
}

// Scope chooses checks by their cost.
type Scope struct {
	// Node checks this machine's settings, and is cheap.
	Node bool
	// Chain checks the connections and rights, and that the agent gets its policies and labels.
	Chain bool
	// Cluster reads all nodes, policies and identities.
	Cluster bool
	// SkipFaults leaves out the faults that nodes report, for a caller that would keep them after they are over.
	SkipFaults bool
}

const (
	requestTimeout = 10 * time.Second
	// settleTime is how long a temporary state, such as a new endpoint's wait for labels, may last on a healthy node.
	settleTime = 5 * time.Second
	// findingsOfAKind is how many findings of one check are listed, so that a widespread fault does not bury the others.
	findingsOfAKind = 20
)

type run struct {
	Target
	Report
	settings agent.Settings
	counts   map[Check]int

	skipFaults bool
}

// Run makes the checks.
func Run(ctx context.Context, target Target, scope Scope) Report {
	r := &run{Target: target, Report: Report{Findings: []Finding{}, Skipped: []string{}}, counts: map[Check]int{}, skipFaults: scope.SkipFaults}
	r.findFaults(r.Own)
	agentAnswers := r.Agent != nil && r.checkAgent(ctx)
	if scope.Node && r.Agent != nil {
		r.checkHost(ctx, r.checkNomadsCheck(ctx))
	}
	if scope.Node && agentAnswers {
		r.checkPolicyDir(ctx, scope.Chain)
	}
	if scope.Node && agentAnswers && r.Services {
		r.checkOwnServices()
	}
	if scope.Chain && agentAnswers {
		r.checkEndpoints(ctx)
	}
	if scope.Chain {
		r.checkNomad(ctx)
	}
	if scope.Chain || scope.Cluster {
		r.checkStores(ctx, scope)
	}
	return r.Report
}

// inForce is what an operator with the Target's settings would use beside this agent.
func (r *run) inForce() agent.Settings {
	return agent.Overrides{KVStore: r.KVStore, ClusterName: r.ClusterName, PolicyDir: r.PolicyDir}.Over(r.settings)
}

func (r *run) find(check Check, subject, problem, fix string) {
	switch r.counts[check]++; {
	case r.counts[check] <= findingsOfAKind:
		r.Findings = append(r.Findings, Finding{check, subject, problem, fix})
	case r.counts[check] == findingsOfAKind+1:
		r.Skipped = append(r.Skipped, fmt.Sprintf("%s: only the first %d findings are listed", check, findingsOfAKind))
	}
}

func (r *run) skip(what string, why error) {
	r.Skipped = append(r.Skipped, fmt.Sprintf("%s: %v", what, why))
}

func promptly(ctx context.Context, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return request(ctx)
}

// lasts says whether a fault is still there after settleTime.
func lasts(ctx context.Context, faulty func() bool) bool {
	for end := time.Now().Add(settleTime); faulty(); {
		if time.Now().After(end) {
			return true
		}
		if !pause.For(ctx, time.Second) {
			return false
		}
	}
	return false
}
