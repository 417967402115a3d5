package local

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/workload"
)

var (
	web     = service.Name{Namespace: "shop", Service: "web"}
	started = time.Unix(1000, 500)
)

// scene is a node with one healthy allocation, and the parts of it that cases change.
type scene struct {
	*Node
	a     *nomad.Allocation
	group *workload.Group
	block *workload.Service
}

func newScene() scene {
	n := &Node{
		Name: "node", Allocations: []nomad.Allocation{{
			ID: "1", Namespace: "shop", TaskGroup: "main", DesiredStatus: "run", ClientStatus: "running",
			TaskStates: map[string]nomad.TaskState{"server": {State: "running", StartedAt: started}},
			Job: workload.Job{ID: "web", TaskGroups: []workload.Group{{
				Name: "main", Networks: []workload.Network{{Mode: "cni/cilium"}}, Tasks: []workload.Task{{Name: "server"}},
				Services: []workload.Service{{Name: "web", Provider: "nomad", PortLabel: "http", Checks: []workload.Check{{Name: "up", Interval: 10 * time.Second}}}},
			}}},
			NetworkStatus: nomad.NetworkStatus{Address: "10.0.0.99"},
		}},
		Networks: map[string]Network{"1": {Linked: true, Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.1")}}},
	}
	a := &n.Allocations[0]
	a.AllocatedResources.Shared.Ports = []workload.Port{{Label: "http", Value: 20001, To: 8080, HostIP: "192.0.2.1"}}
	s := scene{n, a, &a.Job.TaskGroups[0], &a.Job.TaskGroups[0].Services[0]}
	s.check(service.Healthy, started.Add(time.Second))
	return s
}

func (s scene) check(health service.Health, at time.Time) {
	s.Checks = map[Checker]Results{{"1", s.block.InConsul()}: {{Service: "web", Check: "up", Health: health, At: at}, {Service: "other", Health: service.Failing}}}
}

func (s scene) mode(mode string) { s.group.Networks[0].Mode, s.Networks = mode, nil }

func (s scene) wasHealthy() { s.Before, _ = Derive(*newScene().Node) }

func (s scene) addTask(task workload.Task, state string) {
	s.group.Tasks, s.a.TaskStates[task.Name] = append(s.group.Tasks, task), nomad.TaskState{State: state}
}

func (s scene) endOneOfTwo(after time.Duration) {
	s.addTask(workload.Task{Name: "other"}, "running")
	s.a.TaskStates["server"] = nomad.TaskState{State: "pending", StartedAt: started, Events: []nomad.TaskEvent{{Type: "Terminated", Time: started.Add(after).UnixNano()}}}
}

// addNamesake adds a block on port 9090 whose check fails.
func (s scene) addNamesake(task string, check workload.Check, result Result) {
	block := workload.Service{Name: "web", Provider: "nomad", PortLabel: "9090", Checks: []workload.Check{check}}
	if task == "" {
		s.group.Services = append(s.group.Services, block)
	} else {
		s.group.Tasks[0].Services = []workload.Service{block}
	}
	result.Service, result.Health = "web", service.Failing
	s.Checks[Checker{Allocation: "1"}] = append(s.Checks[Checker{Allocation: "1"}], result)
}

func TestDerive(t *testing.T) {
	const own, mapped = "10.0.0.1:8080 ", "192.0.2.1:20001 "
	for name, c := range map[string]struct {
		change func(scene)
		want   string
	}{
		"as it is":               {func(scene) {}, own + "healthy"},
		"whatever it advertises": {func(s scene) { s.block.AddressMode, s.block.Address = "host", "192.0.2.7" }, own + "healthy"},
		"a port with no to":      {func(s scene) { s.a.AllocatedResources.Shared.Ports[0].To = -1 }, "10.0.0.1:20001 healthy"},
		"a number":               {func(s scene) { s.block.PortLabel = "9090" }, "10.0.0.1:9090 healthy"},
		"an unknown port":        {func(s scene) { s.block.PortLabel = "${meta.port}" }, "10.0.0.1:0 unusable"},
		"a bad netreap.port":     {func(s scene) { s.block.Meta.PlainPort = "65536" }, own + "unusable"},
		"host":                   {func(s scene) { s.mode("host") }, mapped + "healthy"},
		"bridge":                 {func(s scene) { s.mode("bridge"); s.block.AddressMode = "alloc" }, mapped + "healthy"},
		"bridge, not mapped":     {func(s scene) { s.mode("bridge"); s.block.AddressMode, s.block.PortLabel = "alloc", "80" }, "invalid AddrPort unusable"},
		"another CNI network":    {func(s scene) { s.mode("cni/macvlan"); s.block.AddressMode = "alloc" }, "10.0.0.99:8080 healthy"},
		"an address":             {func(s scene) { s.mode("host"); s.block.Address = "192.0.2.7" }, "192.0.2.7:20001 healthy"},
		"a host name":            {func(s scene) { s.mode("host"); s.block.Address = "db.example.com" }, "invalid AddrPort unusable"},
		"loopback":               {func(s scene) { s.mode("host"); s.block.Address = "127.0.0.1" }, "invalid AddrPort unusable"},

		"told to stop": {func(s scene) { s.a.DesiredStatus = "stop" }, own + "stopping"},
		"disconnected": {func(s scene) { s.a.ClientStatus = "unknown" }, own + "failing"},
		"lost":         {func(s scene) { s.a.ClientStatus = "lost" }, ""},
		"ended":        {func(s scene) { s.a.ClientStatus, s.a.TaskStates = "complete", nil }, ""},
		"not started":  {func(s scene) { s.a.TaskStates = nil }, own + "starting"},
		"crashed":      {func(s scene) { s.a.TaskStates["server"] = nomad.TaskState{State: "pending", StartedAt: started} }, own + "failing"},
		"an init task ended": {func(s scene) {
			s.block.Checks = nil
			s.addTask(workload.Task{Name: "init", Lifecycle: &struct{}{}}, "pending")
		}, own + "healthy"},
		"no check, one task": {func(s scene) { s.block.Checks = nil; s.addTask(workload.Task{Name: "other"}, "pending") }, own + "starting"},
		"a check can tell":   {func(s scene) { s.addTask(workload.Task{Name: "other"}, "pending") }, own + "healthy"},
		"about to restart": {func(s scene) {
			s.a.TaskStates["server"] = nomad.TaskState{State: "running", StartedAt: started, Events: []nomad.TaskEvent{{Type: "Restart Signaled"}}}
		}, own + "failing"},

		"one of two tasks is about to restart": {func(s scene) {
			s.addTask(workload.Task{Name: "other"}, "running")
			s.a.TaskStates["server"] = nomad.TaskState{State: "running", StartedAt: started, Events: []nomad.TaskEvent{{Type: "Restart Signaled"}}}
		}, own + "failing"},
		"one of two tasks has ended since the check": {func(s scene) { s.wasHealthy(); s.endOneOfTwo(5 * time.Second) }, own + "starting"},
		"the check has passed since":                 {func(s scene) { s.endOneOfTwo(5 * time.Second); s.check(service.Healthy, started.Add(6*time.Second)) }, own + "healthy"},
		"Consul does not say whether it has": {func(s scene) {
			s.block.Provider = ""
			s.endOneOfTwo(5 * time.Second)
			s.check(service.Healthy, time.Time{})
		}, own + "failing"},
		"a namesake's check fails": {func(s scene) {
			s.addNamesake("", workload.Check{Name: "other"}, Result{Check: "other"})
		}, own + "healthy10.0.0.1:9090 failing"},
		"a task's namesake's check fails": {func(s scene) {
			s.addNamesake("server", workload.Check{Name: "up"}, Result{Check: "up", Task: "server"})
		}, own + "healthy10.0.0.1:9090 failing"},
		"the node's address as a variable": {func(s scene) { s.mode("host"); s.block.Address = "${NOMAD_IP_http}" }, mapped + "healthy"},
		"its port as a variable":           {func(s scene) { s.block.Meta.PlainPort = "${NOMAD_HOST_PORT_http}" }, own + "healthy"},

		"its link is gone":   {func(s scene) { s.wasHealthy(); s.Networks = nil }, "invalid AddrPort failing"},
		"the agent restarts": {func(s scene) { s.wasHealthy(); s.Networks["1"] = Network{Linked: true} }, own + "healthy"},
		"no identity":        {func(s scene) { n := s.Networks["1"]; n.Unlabelled = true; s.Networks["1"] = n }, own + "starting"},

		"a check fails":              {func(s scene) { s.wasHealthy(); s.check(service.Failing, started) }, own + "failing"},
		"a check is pending":         {func(s scene) { s.check(service.Starting, started) }, own + "starting"},
		"one of two has a result":    {func(s scene) { s.block.Checks = append(s.block.Checks, workload.Check{}) }, own + "starting"},
		"checks start over":          {func(s scene) { s.wasHealthy(); s.check(service.Starting, started) }, own + "healthy"},
		"a pass of the last run":     {func(s scene) { s.wasHealthy(); s.check(service.Healthy, started.Add(-2*time.Second)) }, own + "starting"},
		"checks were never read":     {func(s scene) { s.Checks = nil }, own + "starting"},
		"checks cannot be read now":  {func(s scene) { s.wasHealthy(); s.Checks = nil }, own + "healthy"},
		"Consul passes":              {func(s scene) { s.block.Provider = ""; s.check(service.Healthy, time.Time{}) }, own + "healthy"},
		"Consul does not show it":    {func(s scene) { s.block.Provider, s.Checks = "consul", map[Checker]Results{{"1", true}: nil} }, own + "starting"},
		"the token no longer has it": {func(s scene) { s.wasHealthy(); s.Allocations, s.Hidden = nil, []string{"1"} }, own + "healthy"},
	} {
		s := newScene()
		c.change(s)
		all, refused := Derive(*s.Node)
		var got string
		for _, i := range all[web] {
			got += i.Target().String() + " " + string(i.Health)
			assert.NotEmpty(t, i.Why, name)
		}
		assert.Equal(t, c.want, got, name)
		assert.Empty(t, refused, name)
	}
}

func TestABadNameHurtsOnlyItself(t *testing.T) {
	s := newScene()
	s.group.Services = append(s.group.Services, workload.Service{Name: "a_b"}, workload.Service{Name: "a_b"})
	all, refused := Derive(*s.Node)
	assert.Len(t, all, 1)
	require.Len(t, refused, 1)
	assert.ErrorContains(t, refused[0], `"a_b"`)
}

func TestRetire(t *testing.T) {
	s := newScene()
	s.wasHealthy()
	assert.Equal(t, s.Before, Retire(s.Before, s.Allocations, nil))
	assert.Equal(t, s.Before, Retire(s.Before, nil, nil), "a list may be filtered")
	assert.Empty(t, Retire(s.Before, nil, Unlisted(s.Before, nil)))
	s.a.DesiredStatus = "stop"
	assert.Equal(t, service.Stopping, Retire(s.Before, s.Allocations, nil)[web][0].Health)
	s.a.ClientStatus, s.a.TaskStates = "complete", nil
	assert.Empty(t, Retire(s.Before, s.Allocations, nil))
}

func TestPaceReadsSeldomAndSoon(t *testing.T) {
	const period, runs = 10*time.Second + 7*time.Millisecond, 100
	var pace Pace
	first, a := time.Unix(1000, 730e6), *newScene().a
	reads, seen := 0, first
	for now := first.Add(3 * time.Second); now.Sub(first) < runs*period; reads++ {
		ran := first.Add(now.Sub(first).Truncate(period))
		if ran.After(seen) {
			require.LessOrEqual(t, now.Sub(ran), eager)
			seen = ran
		}
		now = now.Add(pace.Next(now, a, map[string]nomad.CheckResult{"id": {Service: "web", Check: "up", Status: "success", Timestamp: ran.Unix()}}))
	}
	assert.Less(t, reads, 3*runs)
}
