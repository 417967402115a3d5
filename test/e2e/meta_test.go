//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/test/contract"
	"github.com/netreap/netreap/test/lab"
	"github.com/netreap/netreap/test/releases"
)

// TestMeta shows on real packets what a job's meta, and a change of it, does to its policies.
func TestMeta(t *testing.T) {
	for _, version := range []lab.Version{lab.Cilium115, lab.Cilium120} {
		t.Run(string(version), func(t *testing.T) {
			s := &site{Lab: lab.Start(t, lab.Options{Nodes: 1, Agent: version}), written: map[string]bool{}}
			const onlyPortA = `{"endpointSelector": %s, "ingress": [{%s}]}`
			s.put(t, "guarded", ruleList(
				fmt.Sprintf(onlyPortA, jobSelector("guarded"), toPort(portA)),
				fmt.Sprintf(onlyPortA, `{"matchLabels": {"nomad:tier": "db"}}`, toPort(portA)),
			))
			s.runImpatientOperator(t)
			t.Run("reserved-keys", s.testReservedKeys)
			t.Run("in-place", s.testMetaInPlace)
			t.Run("poststop", s.testPoststop)
			t.Run("upgrade", s.testReservedKeysAtUpgrade)
		})
	}
}

func (s *site) runImpatientOperator(t *testing.T) {
	require.NoError(t, s.RunOperator(t.Context(), "--gc-interval=1s", "--gc-grace=1s"))
}

// testReservedKeys runs the same groups as a job that a policy selects, and as one that none does.
func (s *site) testReservedKeys(t *testing.T) {
	all := map[string]string{}
	for _, release := range releases.Recorded(t).Releases {
		for _, key := range release.Reserved {
			all[key] = "x"
		}
	}
	groups := []lab.Group{
		{Name: "host", Meta: map[string]string{"host": "shop.example.com"}},
		{Name: "init", Meta: map[string]string{"init": "tini"}},
		{Name: "all", Meta: all},
	}
	guarded, open := s.run(t, lab.Job{ID: "guarded", Groups: groups}), s.run(t, lab.Job{ID: "open", Groups: groups})
	for i := range groups {
		awaitVerdicts(t, passes(s.Hub, guarded[i], portA), blocked(s.Hub, guarded[i], portB),
			passes(s.Hub, open[i], portB), passes(open[i], guarded[i], portA), blocked(open[i], guarded[i], portB))
		awaitIdentity(t, guarded[i], api.DefaultNamespace)
	}
	awaitLogLine(t, s.Nodes[0], "Meta is no label", "reserved:host")
}

// testReservedKeysAtUpgrade gives endpoints the labels that an earlier netreap gave them.
func (s *site) testReservedKeysAtUpgrade(t *testing.T) {
	guarded := s.run(t, lab.Job{ID: "guarded", Meta: map[string]string{"host": "x"}})[0]
	open := s.run(t, lab.Job{ID: "open", Meta: map[string]string{"init": "x"}})[0]
	require.NoError(t, s.StopOperator(t.Context()))
	client := agent.NewClient(s.Nodes[0].AgentSocket())
	for alloc, label := range map[lab.Alloc]string{guarded: "nomad:host=x", open: "nomad:init=x"} {
		endpoint, err := alloc.Endpoint(t.Context())
		require.NoError(t, err)
		if !slices.Contains(endpoint.Labels, label) {
			_ = client.SetLabels(t.Context(), endpoint, append(endpoint.Labels, label)) // It may report a failure although it worked.
		}
		awaitIdentity(t, alloc, api.DefaultNamespace, label)
	}
	awaitVerdicts(t, blocked(s.Hub, open, portB))
	if s.Nodes[0].Version == lab.Cilium115 {
		awaitVerdicts(t, passes(s.Hub, guarded, portB))
	}
	s.runImpatientOperator(t)
	awaitVerdicts(t, passes(s.Hub, guarded, portA), blocked(s.Hub, guarded, portB), passes(s.Hub, open, portB))
}

// fragileJob has the meta tier=db on its tasks or on its group. Its main task is never
// restarted, and its poststop task answers on the same ports until it is killed.
type fragileJob struct {
	t     *testing.T
	lab   *lab.Lab
	job   lab.Job
	alloc lab.Alloc
}

func runFragileJob(t *testing.T, l *lab.Lab, id string) *fragileJob {
	f := &fragileJob{t: t, lab: l, job: lab.Job{ID: id}}
	f.submit(false)
	allocs, err := l.Allocs(t.Context(), f.job)
	require.NoError(t, err)
	f.alloc = allocs[0]
	return f
}

func (f *fragileJob) submit(metaOnGroup bool) {
	spec := f.lab.Spec(f.job)
	group := spec.TaskGroups[0]
	group.RestartPolicy = &api.RestartPolicy{Attempts: new(0), Mode: new("fail")}
	group.ReschedulePolicy = &api.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)}
	poststop := *group.Tasks[0]
	poststop.Name, poststop.Lifecycle = "poststop", &api.TaskLifecycle{Hook: api.TaskLifecycleHookPoststop}
	group.AddTask(&poststop)
	if metaOnGroup {
		group.SetMeta("tier", "db")
	} else {
		for _, task := range group.Tasks {
			task.SetMeta("tier", "db")
		}
	}
	require.NoError(f.t, f.lab.Submit(f.t.Context(), spec))
}

func (f *fragileJob) kill(task string) {
	require.NoError(f.t, f.lab.Nomad.Allocations().Signal(&api.Allocation{ID: f.alloc.ID}, nil, task, "SIGKILL"))
}

func (s *site) testMetaInPlace(t *testing.T) {
	f := runFragileJob(t, s.Lab, "moving")
	awaitVerdicts(t, passes(s.Hub, f.alloc, portB))
	f.submit(true)
	awaitVerdicts(t, passes(s.Hub, f.alloc, portA), blocked(s.Hub, f.alloc, portB))
	f.submit(false)
	awaitVerdicts(t, passes(s.Hub, f.alloc, portB))
}

func (s *site) testPoststop(t *testing.T) {
	f := runFragileJob(t, s.Lab, "failing")
	f.kill("server")
	awaitThat(t, "the poststop task", func() error {
		now, _, err := s.Nomad.Allocations().Info(f.alloc.ID, nil)
		if err == nil && (now.ClientStatus != api.AllocClientStatusFailed || now.TaskStates["poststop"].State != "running") {
			return fmt.Errorf("the allocation is %s", now.ClientStatus)
		}
		return err
	})
	reachable := passes(s.Hub, f.alloc, portA)
	awaitVerdicts(t, reachable)
	// Many times what the operator takes to remove a dead endpoint.
	holdVerdicts(t, []lab.Expectation{reachable}, func() { time.Sleep(15 * time.Second) })
	f.kill("poststop")
}

// TestContractOfAnAllocationsLife runs on the real Nomad what test/sim runs on the simulated one.
func TestContractOfAnAllocationsLife(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 1, CNIConfig: lab.PlainCNI})
	f := runFragileJob(t, l, "subject")
	contract.RunLife(t, contract.Life{
		Nomad: nomadClientOn(t, l.Nodes[0]), Allocation: f.alloc.ID,
		MoveMeta:    func() { f.submit(true) },
		FailTask:    func() { f.kill("server") },
		EndPoststop: func() { f.kill("poststop") },
	})

	// Netreap does not follow an allocation with no meta, since it cannot gain any.
	before, err := l.RunJob(t.Context(), lab.Job{ID: "bare"})
	require.NoError(t, err)
	after, err := l.RunJob(t.Context(), lab.Job{ID: "bare", Meta: map[string]string{"flag": ""}})
	require.NoError(t, err)
	require.NotEqual(t, before[0].ID, after[0].ID)
}
