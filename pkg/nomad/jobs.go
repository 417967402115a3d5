package nomad

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/netreap/netreap/pkg/workload"
)

// mostIdleJobs bounds the requests of IdleJobs, and jobsAtOnce is how many it makes side by side.
const (
	mostIdleJobs = 2000
	jobsAtOnce   = 8
)

// IdleJobs reads the jobs that Nomad may start with no new version: those that are not stopped, are no
// run of another, and for which runs is false. It leaves out the namespaces that the token may not list.
func (c *Client) IdleJobs(ctx context.Context, runs func(namespace, id string) bool) ([]workload.Job, error) {
	type stub struct {
		ID, ParentID, Namespace string
		Stop                    bool
	}
	stubs, _, err := read[[]stub](ctx, c, "/v1/jobs", "", api.QueryOptions{Namespace: api.AllNamespacesNamespace})
	if err != nil {
		return nil, err
	}
	stubs = slices.DeleteFunc(stubs, func(s stub) bool { return s.Stop || s.ParentID != "" || runs(s.Namespace, s.ID) })
	if len(stubs) > mostIdleJobs {
		return nil, fmt.Errorf("%d jobs do not run on Cilium's network, and only %d can be read", len(stubs), mostIdleJobs)
	}
	jobs := make([]workload.Job, len(stubs))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(jobsAtOnce)
	for i, s := range stubs {
		reads.Go(func() (err error) {
			jobs[i], _, err = read[workload.Job](ctx, c, "/v1/job/"+url.PathEscape(s.ID), "job not found", api.QueryOptions{Namespace: s.Namespace})
			if errors.Is(err, ErrNotFound) {
				return nil
			}
			return err
		})
	}
	err = reads.Wait()
	return slices.DeleteFunc(jobs, func(j workload.Job) bool { return j.ID == "" }), err
}

// CountFailures counts the allocations of a job that have ever failed. It is cheap.
func (c *Client) CountFailures(ctx context.Context, namespace, id string) (failures int, err error) {
	summary, _, err := read[api.JobSummary](ctx, c, "/v1/job/"+url.PathEscape(id)+"/summary", "", api.QueryOptions{Namespace: namespace})
	for _, group := range summary.Summary {
		failures += group.Failed
	}
	return failures, err
}

// FailedAfterRunning lists a system job's allocations that are the newest on their node, once ran, and have failed.
// One that never started is left out, since its replacement would fare no better.
func (c *Client) FailedAfterRunning(ctx context.Context, namespace, id string) (failed []string, err error) {
	stubs, _, err := read[[]api.AllocationListStub](ctx, c, "/v1/job/"+url.PathEscape(id)+"/allocations", "", api.QueryOptions{Namespace: namespace})
	newest := map[string]api.AllocationListStub{}
	for _, stub := range stubs {
		if stub.CreateIndex >= newest[stub.NodeID].CreateIndex {
			newest[stub.NodeID] = stub
		}
	}
	for _, stub := range newest {
		ran := slices.ContainsFunc(slices.Collect(maps.Values(stub.TaskStates)), func(task *api.TaskState) bool { return !task.StartedAt.IsZero() })
		if ran && stub.JobType == api.JobTypeSystem && stub.ClientStatus == api.AllocClientStatusFailed && stub.DesiredStatus == api.AllocDesiredStatusRun {
			failed = append(failed, stub.ID)
		}
	}
	return failed, err
}
