package readback

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/workload"
)

const theAgent = "cilium-agent"

const (
	// failingFor is how long an endpoint may fail, or lack Envoy. The agent's first retry mends most failures.
	failingFor = 3 * time.Second
	// busyFor is how long an endpoint may work on one revision. Compiling its programs takes seconds.
	busyFor = 15 * time.Second
)

// Look is what the agent showed at one moment.
type Look struct {
	At        time.Time
	Mode      agent.Mode
	Endpoints []agent.Endpoint
	// EnvoyAbsent is only needed if some endpoint uses Envoy.
	EnvoyAbsent bool
	StoreLost   bool
	// HostClosed says that the host firewall denies all egress by default, and that no rule makes an exception.
	HostClosed bool
}

// Datapath follows whether the endpoints of one run of the agent enforce its rules.
type Datapath struct {
	// LastFailure is the newest failure in an endpoint's log, or empty.
	LastFailure func(agent.Endpoint) string
	// NeedingEnvoy names the policies that give an endpoint rules which only Envoy enforces.
	NeedingEnvoy func(agent.Endpoint) []string

	// newest is the highest revision of the last look, which all endpoints have had the time to reach.
	newest   uint64
	troubles map[uint16]trouble
}

// trouble is what has been wrong with an endpoint since it was last seen in good order.
type trouble struct {
	// busy is since when it has been at revision. failed and noEnvoy are zero if that has not happened.
	busy, failed, noEnvoy time.Time
	revision              uint64
	// failure is kept, since a fault's text must not change with each of the agent's tries.
	failure string
}

// Judge returns the faults that a look shows. It must get the looks in order,
// since a fault depends on how long a trouble has lasted.
func (d *Datapath) Judge(look Look) []report.Fault {
	faults := slices.Concat(notEnforcing(look), cutOff(look))
	troubles := map[uint16]trouble{}
	for _, e := range look.Endpoints {
		busy := e.State != agent.StateReady || e.PolicyRevision < d.newest
		noEnvoy := e.UsesEnvoy && look.EnvoyAbsent
		if e.Leaving() || (!busy && !noEnvoy) {
			continue
		}
		t := d.troubles[e.ID]
		if t.busy.IsZero() || !busy || e.PolicyRevision > t.revision {
			t.busy, t.revision = look.At, e.PolicyRevision
		}
		// The revision of an endpoint that has failed still rises, and between two failures it is regenerating.
		t.failed = since(t.failed, look.At, e.State == agent.StateFailed || (e.State != agent.StateReady && !t.failed.IsZero()))
		t.noEnvoy = since(t.noEnvoy, look.At, noEnvoy)
		if cause, remedy := d.explain(look.At, e, busy, &t); cause != "" {
			faults = append(faults, report.Fault{Kind: report.FaultEndpointStuck, Subject: nameOf(e), Cause: cause, Remedy: remedy})
		}
		troubles[e.ID] = t
	}
	d.troubles, d.newest = troubles, agent.NewestRevision(look.Endpoints)
	slices.SortFunc(faults, func(a, b report.Fault) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Subject, b.Subject))
	})
	return faults
}

// since is when a condition began, or zero while it does not hold.
func since(began, now time.Time, holds bool) time.Time {
	if !holds {
		return time.Time{}
	}
	return cmp.Or(began, now)
}

// explain describes an endpoint's trouble. The cause is empty while the trouble may yet pass.
func (d *Datapath) explain(now time.Time, e agent.Endpoint, busy bool, t *trouble) (cause, remedy string) {
	lasts := func(began time.Time, limit time.Duration) bool { return !began.IsZero() && now.Sub(began) >= limit }
	if lasts(t.noEnvoy, failingFor) {
		if policies := d.NeedingEnvoy(e); len(policies) > 0 {
			return fmt.Sprintf("it has HTTP, Kafka or TLS rules from %.200q, and Envoy does not run, so those rules do not work and later changes can wait behind them", strings.Join(policies, ", ")),
				"start cilium-envoy on the node, or take those rules out"
		}
		if busy {
			return "the agent still waits for Envoy, which does not run, for HTTP, Kafka or TLS rules that it once had, and later changes can wait behind them",
				"start cilium-envoy on the node, or restart the agent, which may otherwise wait for minutes"
		}
	}
	seeLog := fmt.Sprintf("see `cilium-dbg endpoint log %d` and the agent's log", e.ID)
	switch {
	case lasts(t.failed, failingFor):
		if t.failure == "" {
			t.failure = d.LastFailure(e)
		}
		return fmt.Sprintf("the agent fails to give it the current rules, so it may have only some of them: %.300q", t.failure), seeLog
	case lasts(t.busy, busyFor) && e.State == agent.StateWaitingForIdentity:
		return "the agent cannot get it an identity, so its rules are not those of its labels", "check that the agent can write to the kvstore; " + seeLog
	case lasts(t.busy, busyFor):
		return "it does not come to enforce the agent's current rules", seeLog + ", and restart the agent if it has stalled"
	}
	return "", ""
}

func notEnforcing(look Look) (faults []report.Fault) {
	add := func(subject, cause, remedy string) {
		faults = append(faults, report.Fault{Kind: report.FaultNotEnforcing, Subject: subject, Cause: cause, Remedy: remedy})
	}
	switch {
	case look.Mode.Never:
		add(theAgent, "its policy enforcement is \"never\", so it drops nothing",
			"run `cilium-dbg config PolicyEnforcement=default`, and start it without --enable-policy=never")
	case look.Mode.Audit:
		add(theAgent, "it is in audit mode, so it drops nothing", "run `cilium-dbg config PolicyAuditMode=false`, and start it without --policy-audit-mode")
	default:
		for _, e := range look.Endpoints {
			if e.Audit && !e.Leaving() {
				add(nameOf(e), "it is in audit mode, so none of its traffic is dropped", fmt.Sprintf("run `cilium-dbg endpoint config %d PolicyAuditMode=false`", e.ID))
			}
		}
	}
	return faults
}

func cutOff(look Look) (faults []report.Fault) {
	if look.HostClosed {
		faults = append(faults, report.Fault{
			Kind: report.FaultLockedOut, Subject: theAgent,
			Cause:  "its policy enforcement is \"always\" and its host firewall is on, while no host rule allows egress, so the node reaches neither its stores nor Nomad",
			Remedy: "run `cilium-dbg config PolicyEnforcement=default`, and start it without --enable-policy=always until a host policy allows what the node needs",
		})
	}
	if look.StoreLost {
		faults = append(faults, report.Fault{
			Kind: report.FaultStoreLost, Subject: theAgent,
			Cause:  "it cannot use its kvstore, so it does not know new workloads on other nodes, and neither allows nor denies match them",
			Remedy: "see `cilium-dbg status`, and check that the kvstore runs, that the agent reaches it, and that an operator leads",
		})
	}
	return faults
}

// nameOf names an endpoint, with its job if it has that label.
func nameOf(e agent.Endpoint) string {
	switch job, _ := workload.JobOf(e.Labels); {
	case job != "":
		return fmt.Sprintf("endpoint %d (job %.130q, allocation %.8s)", e.ID, job, e.ContainerID)
	case e.IsHost():
		return fmt.Sprintf("endpoint %d (the host)", e.ID)
	case workload.IsAllocationID(e.ContainerID):
		return fmt.Sprintf("endpoint %d (allocation %.8s)", e.ID, e.ContainerID)
	}
	return fmt.Sprint("endpoint ", e.ID)
}

// Blind is the fault of a node whose agent does not answer. away says that it does not even listen.
func Blind(away bool) report.Fault {
	f := report.Fault{
		Kind: report.FaultUnconfirmed, Subject: theAgent,
		Cause: "it does not answer, so what it enforces is unknown", Remedy: "see the logs of the agent and of the operator",
	}
	if away {
		f.Cause, f.Remedy = "it does not run, so what its endpoints enforce is unknown and cannot change", "start it"
	}
	return f
}

// Unlisted is the fault of a node whose agent does not list its rules when they may have changed.
func Unlisted() report.Fault {
	return report.Fault{
		Kind: report.FaultUnconfirmed, Subject: "cilium-agent's rules",
		Cause: "they may have changed, and the agent does not list them", Remedy: "see the logs of the agent and of the operator",
	}
}
