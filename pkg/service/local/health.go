package local

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/workload"
)

const toldToStop = "Nomad has told it to stop"

// Checker is one provider's view of one allocation.
type Checker struct {
	Allocation string
	Consul     bool
}

// Result is the last outcome of a check.
type Result struct {
	Service, Check string
	// Task is Nomad's word on whose check it is, and ConsulID is the ID of its service in Consul.
	Task, ConsulID string
	// Health is Healthy, Failing, or Starting for one that has not run.
	Health service.Health
	// At is when it ran, to the second. Consul does not say.
	At time.Time
}

// isOf says whether the result belongs to a service block. Blocks of the same name are told apart as far as the provider's answer allows.
func (r Result) isOf(a nomad.Allocation, block workload.Service) bool {
	if r.Service != block.Name {
		return false
	}
	namesakes := slices.DeleteFunc(a.Services(), func(s workload.Service) bool { return s.Name != block.Name })
	switch {
	case len(namesakes) == 1:
		return true
	case block.InConsul():
		return strings.HasSuffix(r.ConsulID, "-"+block.Name+"-"+block.PortLabel)
	}
	hasCheck := func(s workload.Service) bool {
		return slices.ContainsFunc(s.Checks, func(c workload.Check) bool { return c.Name == r.Check })
	}
	sameTask := r.Task == block.TaskName || !slices.ContainsFunc(namesakes, func(s workload.Service) bool { return s.TaskName == r.Task })
	return sameTask && (hasCheck(block) || !slices.ContainsFunc(namesakes, hasCheck))
}

// Results are those of one Checker.
type Results []Result

// runningSince is when a task started. It is false unless the task runs, and is not about to be ended.
func runningSince(task nomad.TaskState) (time.Time, bool) {
	ending := []string{api.TaskRestartSignal, api.TaskKilling, api.TaskTerminated, "Waiting for shutdown delay"}
	return task.StartedAt, task.State == "running" && (len(task.Events) == 0 || !slices.Contains(ending, task.Events[len(task.Events)-1].Type))
}

func tasksOf(a nomad.Allocation, block workload.Service) []string {
	if block.TaskName != "" {
		return []string{block.TaskName}
	}
	return a.Job.MainTasks(a.TaskGroup)
}

// stateOfTasks is a block's health as far as its allocation and tasks show. If that is Healthy, its checks decide.
func stateOfTasks(a nomad.Allocation, block workload.Service) (service.Health, string) {
	if !a.CanChange() {
		return service.Stopping, toldToStop
	}
	if a.ClientStatus == api.AllocClientStatusUnknown {
		return service.Failing, "Nomad has lost touch with its node"
	}
	tasks := tasksOf(a, block)
	idle := slices.DeleteFunc(slices.Clone(tasks), func(name string) bool { _, runs := runningSince(a.TaskStates[name]); return runs })
	if len(idle) < len(tasks) {
		// Some tasks run, and nothing says which of the group's tasks listens. One that is dead is taken not to. With a check, one that
		// has not started is left to the check. So is one that is down, unless the check is Consul's, which does not say when it last ran.
		idle = slices.DeleteFunc(idle, func(name string) bool {
			task := a.TaskStates[name]
			return task.State == "dead" || len(block.Checks) > 0 && (task.StartedAt.IsZero() || task.State != "running" && !block.InConsul())
		})
	}
	switch {
	case len(idle) == 0:
		return service.Healthy, "it runs, and has no check"
	case a.TaskStates[idle[0]].StartedAt.IsZero():
		return service.Starting, fmt.Sprintf("its task %q has not started", idle[0])
	}
	return service.Failing, fmt.Sprintf("its task %q is restarting or has ended", idle[0])
}

func (n Node) stateOfChecks(a nomad.Allocation, block workload.Service, before service.Instance) (service.Health, string) {
	results, read := n.Checks[Checker{a.ID, block.InConsul()}]
	results = slices.DeleteFunc(slices.Clone(results), func(r Result) bool { return !r.isOf(a, block) })
	slices.SortFunc(results, func(a, b Result) int { return strings.Compare(a.Check, b.Check) })
	if at := slices.IndexFunc(results, func(r Result) bool { return r.Health == service.Failing }); at >= 0 {
		return service.Failing, fmt.Sprintf("its check %.200q fails", results[at].Check)
	}
	// Consul hides the checks that a token may not read, and forgets them all when it restarts.
	if !read || block.InConsul() && len(results) == 0 {
		if before.Health == service.Healthy {
			return before.Health, before.Why
		}
		return service.Starting, "the results of its checks have not been read"
	}
	// A pass from before a task's restart says nothing of this run.
	var started, ended time.Time
	for _, name := range tasksOf(a, block) {
		if since, runs := runningSince(a.TaskStates[name]); runs && (started.IsZero() || since.Before(started)) {
			started = since
		}
		for _, event := range a.TaskStates[name].Events {
			if at := time.Unix(0, event.Time); event.Type == api.TaskTerminated && at.After(ended) {
				ended = at
			}
		}
	}
	awaited := func(r Result) bool {
		return r.Health != service.Healthy || !r.At.IsZero() && (r.At.Before(started.Truncate(time.Second)) || r.At.Before(ended))
	}
	if before.Health == service.Healthy && !slices.ContainsFunc(results, func(r Result) bool { return r.Health == service.Healthy && awaited(r) }) {
		// Nomad starts its checks over after an update in place, and when its client restarts.
		return before.Health, before.Why
	}
	if len(results) < len(block.Checks) || slices.ContainsFunc(results, awaited) {
		return service.Starting, "its checks have not passed yet"
	}
	return service.Healthy, "its checks pass"
}
