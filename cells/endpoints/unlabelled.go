package endpoints

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"
	"github.com/cilium/statedb"
	"github.com/cilium/statedb/reconciler"

	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/cells/role"
	"github.com/netreap/netreap/cells/status"
	agentapi "github.com/netreap/netreap/pkg/agent"
	nomadapi "github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/workload"
)

const (
	// unlabelledGrace is how long a workload may wait for its labels before that is a fault.
	unlabelledGrace = 12 * time.Second
	unlabelledLook  = 2 * time.Second
)

// The reasons for which labelling fails, beside Nomad's and workload.ErrTooLarge.
var (
	errNoPolicies = errors.New("it waits for the policies")
	errNotTaken   = errors.New("the agent did not take the labels")
)

// unlabelled reports the workloads that go without their labels, or without an identity for them.
type unlabelled struct {
	labeller *Labeller
	db       *statedb.DB
	table    statedb.Table[*Endpoint]
	report   *status.Report
	// waits are by allocation.
	waits map[string]wait
}

type wait struct {
	since time.Time
	// settled is the revision of the endpoint's row at which it was seen to be in order, or 0.
	settled statedb.Revision
	fault   report.Fault
}

func registerUnlabelled(role role.Role, labeller *Labeller, db *statedb.DB, table statedb.Table[*Endpoint], r *status.Report, jobs job.Group) {
	if role.Node {
		u := &unlabelled{labeller: labeller, db: db, table: table, report: r}
		jobs.Add(loop.Job("report-unlabelled", labeller.log, func(ctx context.Context, _ cell.Health) error {
			for pause.For(ctx, unlabelledLook) {
				u.look(ctx)
			}
			return nil
		}))
	}
}

func (u *unlabelled) look(ctx context.Context) {
	var faults []report.Fault
	txn, waits := u.db.ReadTxn(), map[string]wait{}
	for row := range u.table.All(txn) {
		waits[row.ContainerID] = u.waits[row.ContainerID]
	}
	failures := u.labeller.lastFailures(func(id string) bool { _, exists := waits[id]; return exists })
	for row, revision := range u.table.All(txn) {
		w := waits[row.ContainerID]
		if w.settled != revision {
			w = u.judge(ctx, row, revision, failures[row.ContainerID], w)
		}
		if waits[row.ContainerID] = w; w.fault.Kind != "" {
			faults = append(faults, w.fault)
		}
		if fault, found := u.labeller.ignoredPolicy(row.ContainerID); found && !slices.Contains(faults, fault) {
			faults = append(faults, fault)
		}
	}
	u.waits = waits
	u.report.SetFaults("labels", faults...)
}

func (u *unlabelled) judge(ctx context.Context, row *Endpoint, revision statedb.Revision, failure error, w wait) wait {
	if w.since.IsZero() {
		w.since = time.Now()
	}
	if time.Since(w.since) < unlabelledGrace && !errors.Is(failure, workload.ErrTooLarge) {
		return w
	}
	// The row may be older than the labels, and says nothing of their identity.
	now, err := u.labeller.client.Endpoint(ctx, row.ID)
	if err != nil && !agentapi.IsNotFound(err) {
		return w
	}
	cause, remedy := "", ""
	if err == nil && now.ContainerID == row.ContainerID && !now.Leaving() {
		cause, remedy = whyUnlabelled(now, failure)
	}
	switch {
	case cause != "":
		w.fault = report.Fault{Kind: report.FaultUnlabelled, Subject: u.name(row.ContainerID), Cause: cause, Remedy: remedy}
		return w
	case row.Status.Kind == reconciler.StatusKindDone:
		return wait{settled: revision}
	}
	return wait{}
}

func (u *unlabelled) name(id string) string {
	if allocation, known := u.labeller.node.Known(id); known {
		return allocation.Subject()
	}
	return fmt.Sprintf("allocation %.8s", id)
}

// whyUnlabelled gives no cause for an endpoint that is in order. failure is the error of the last
// attempt to label it. A fault's text must not change from one attempt to the next, so most errors are left to the log.
func whyUnlabelled(e agentapi.Endpoint, failure error) (cause, remedy string) {
	isInit := slices.Contains(e.Labels, workload.LabelInit)
	state := "it keeps labels that are out of date: "
	if isInit {
		state = "it is " + workload.LabelInit + ", so its traffic is dropped: "
	}
	switch {
	case errors.Is(failure, workload.ErrTooLarge):
		return state + failure.Error(), "take meta out of the job, or leave it out with --labels"
	case errors.Is(failure, nomadapi.ErrNotFound):
		// It is no workload, and housekeeping removes it.
		return "", ""
	case e.AwaitsIdentity() && !isInit:
		return "the agent gets no identity for its labels, so it keeps the one that it had, or has none and its traffic is dropped",
			"see the agent's log: the kvstore must answer, have an identity to spare, and take a key as long as the labels; if it does not, take meta out of the job"
	case errors.Is(failure, errNotTaken):
		return state + errNotTaken.Error(), "see the operator's log for the agent's answer, and check the agent's --labels and --api-rate-limit"
	case !isInit:
		// While Nomad is away the labels cannot be checked, and are most likely right.
		return "", ""
	case nomadapi.IsDenied(failure) || nomadapi.IsHidden(failure) || nomadapi.IsUnauthorized(failure):
		return state + "Nomad does not let the operator read it", "give the operator's token read-job in every namespace"
	case errors.Is(failure, errNoPolicies):
		return state + "the agent has not confirmed a full set of policies, without which labels would leave it open", "mend what `netreap status` says of the policies"
	}
	return state + "the operator has not been able to read it from Nomad and label it", "see the operator's log, and run `netreap doctor` on the node"
}

// ignoredPolicy gives a fault for an allocation whose job has its own policy while the operator runs without --job-policies.
// The job's author would believe that the policy protects it.
func (l *Labeller) ignoredPolicy(allocationID string) (report.Fault, bool) {
	run, running, _ := l.agent.Get()
	allocation, known := l.node.Known(allocationID)
	if !running || run.JobPolicies.On() || !known {
		return report.Fault{}, false
	}
	_, has, err := allocation.Job.OwnPolicy(allocation.TaskGroup)
	return report.Fault{
		Kind: report.FaultRuleVoid, Subject: "job " + allocation.Namespace + "/" + allocation.Job.ID,
		Cause: "its meta " + workload.MetaPolicy + " is not enforced", Remedy: "give every operator --job-policies, or take the entry out of the job",
	}, has && err == nil
}
