//go:build linux

package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	nomad "github.com/hashicorp/nomad/api"
)

// Ports are the TCP ports on which every workload, every node and the hub answer.
var Ports = [...]uint16{8080, 8081, 8082, 8083}

func portArgs() (args []string) {
	for _, port := range Ports {
		args = append(args, strconv.Itoa(int(port)))
	}
	return args
}

// Job is a service job in network mode cni/cilium, whose tasks answer on Ports.
type Job struct {
	ID string
	// Namespace is created if need be.
	Namespace string
	Meta      map[string]string
	// Node, if set, runs every group that names no node of its own.
	Node *Node
	// Groups defaults to one group, "main".
	Groups []Group
	// Service, if set, names a service that each group has, on the first of Ports.
	Service string
}

// Group is a task group. Count defaults to 1.
type Group struct {
	Name  string
	Count int
	Meta  map[string]string
	Node  *Node
}

// Spec is the job in Nomad's own terms, for tests that change it before Submit.
func (l *Lab) Spec(job Job) *nomad.Job {
	spec := &nomad.Job{ID: &job.ID, Namespace: new(cmp.Or(job.Namespace, nomad.DefaultNamespace)), Meta: job.Meta}
	if len(job.Groups) == 0 {
		job.Groups = []Group{{Name: "main"}}
	}
	for _, g := range job.Groups {
		group := nomad.NewTaskGroup(g.Name, cmp.Or(g.Count, 1))
		group.Meta = g.Meta
		group.Networks = []*nomad.NetworkResource{{Mode: "cni/cilium"}}
		group.Update = &nomad.UpdateStrategy{MaxParallel: new(0)}
		group.EphemeralDisk = &nomad.EphemeralDisk{SizeMB: new(10)}
		group.RestartPolicy = &nomad.RestartPolicy{Attempts: new(10), Delay: new(time.Second), Mode: new("delay")}
		group.ReschedulePolicy = &nomad.ReschedulePolicy{Unlimited: new(true), Delay: new(5 * time.Second), DelayFunction: new("constant")}
		if node := cmp.Or(g.Node, job.Node); node != nil {
			group.Constrain(nomad.NewConstraint("${node.unique.name}", "=", node.Name))
		}
		if job.Service != "" {
			group.Services = []*nomad.Service{{Name: job.Service, Provider: "nomad", AddressMode: "alloc", PortLabel: strconv.Itoa(int(Ports[0]))}}
		}
		task := nomad.NewTask("server", "raw_exec").SetConfig("command", l.workload).SetConfig("args", portArgs())
		if l.opts.Docker {
			task = nomad.NewTask("server", "docker").SetConfig("image", workloadImage).SetConfig("args", portArgs())
		}
		task.LogConfig = &nomad.LogConfig{Disabled: new(true), MaxFiles: new(1), MaxFileSizeMB: new(1)}
		task.Resources = &nomad.Resources{CPU: new(10), MemoryMB: new(32)}
		spec.AddTaskGroup(group.AddTask(task))
	}
	return spec
}

// Submit registers a job, and its namespace, and does not wait.
func (l *Lab) Submit(ctx context.Context, spec *nomad.Job) error {
	write := new(nomad.WriteOptions).WithContext(ctx)
	if spec.Namespace != nil && *spec.Namespace != nomad.DefaultNamespace {
		if _, err := l.Nomad.Namespaces().Register(&nomad.Namespace{Name: *spec.Namespace}, write); err != nil {
			return err
		}
	}
	_, _, err := l.Nomad.Jobs().Register(spec, write)
	return err
}

// RunJob is Submit, then Allocs.
func (l *Lab) RunJob(ctx context.Context, job Job) ([]Alloc, error) { return l.RunJobs(ctx, job) }

// RunJobs submits all the jobs, so that they start together, and then calls Allocs.
func (l *Lab) RunJobs(ctx context.Context, jobs ...Job) ([]Alloc, error) {
	for _, job := range jobs {
		if err := l.Submit(ctx, l.Spec(job)); err != nil {
			return nil, fmt.Errorf("submitting job %s: %w", job.ID, err)
		}
	}
	return l.Allocs(ctx, jobs...)
}

// StopJob stops a job, and does not wait. It does not purge it, since a client
// can miss the stop of a purged job and keep running it.
func (l *Lab) StopJob(ctx context.Context, job Job) error {
	_, _, err := l.Nomad.Jobs().Deregister(job.ID, false, (&nomad.WriteOptions{Namespace: job.Namespace}).WithContext(ctx))
	return err
}

// Allocs waits until all allocations of each job's newest version have a network and, if they run the lab's workload,
// listen on Ports. It returns them in the order of the jobs and their groups. Call it again after a reboot.
func (l *Lab) Allocs(ctx context.Context, jobs ...Job) (all []Alloc, err error) {
	for _, job := range jobs {
		err := Await(ctx, "job "+job.ID, func() error {
			allocs, err := l.running(job.ID, (&nomad.QueryOptions{Namespace: job.Namespace}).WithContext(ctx))
			if err == nil {
				all = append(all, allocs...)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

func (l *Lab) running(jobID string, query *nomad.QueryOptions) (allocs []Alloc, err error) {
	job, _, errJob := l.Nomad.Jobs().Info(jobID, query)
	stubs, _, errList := l.Nomad.Jobs().Allocations(jobID, false, query)
	if err := errors.Join(errJob, errList); err != nil {
		return nil, err
	}
	for _, group := range job.TaskGroups {
		var ports []uint16
		if config := group.Tasks[0].Config; config["image"] == nil || config["image"] == workloadImage {
			ports = Ports[:]
		}
		want := len(allocs) + *group.Count
		for _, stub := range stubs {
			if stub.TaskGroup != *group.Name || stub.JobVersion != *job.Version ||
				stub.DesiredStatus != nomad.AllocDesiredStatusRun || stub.ClientStatus != nomad.AllocClientStatusRunning {
				continue
			}
			node := l.Nodes[slices.IndexFunc(l.Nodes, func(n *Node) bool { return n.Name == stub.NodeName })]
			alloc := Alloc{ID: stub.ID, Job: jobID, Group: stub.TaskGroup, Node: node}
			if err := alloc.findAddresses(ports); err != nil {
				return nil, fmt.Errorf("%s: %w", alloc, err)
			}
			allocs = append(allocs, alloc)
		}
		if len(allocs) != want {
			return nil, fmt.Errorf("group %s is not running%s", *group.Name, lastEvents(stubs))
		}
	}
	return allocs, nil
}

func lastEvents(stubs []*nomad.AllocationListStub) (text string) {
	for _, stub := range stubs {
		text += fmt.Sprintf("\n%s on %s is %s", stub.Name, stub.NodeName, stub.ClientStatus)
		for _, state := range stub.TaskStates {
			for _, event := range state.Events[max(0, len(state.Events)-3):] {
				text += "; " + event.DisplayMessage
			}
		}
	}
	return text
}
