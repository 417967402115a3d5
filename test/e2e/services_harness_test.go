//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/test/lab"
	"github.com/netreap/netreap/test/tools"
)

const outsideName = "outside.example.test"

var outsideAddr = netip.MustParseAddr("192.0.2.1")

// startServices is a site with --services, a name server on its hub, and no cast.
func startServices(t *testing.T, opts lab.Options, args ...string) *site {
	t.Helper()
	s := &site{Lab: lab.Start(t, opts), args: append([]string{"--services", "--allow-checks", "--lease-ttl=5s"}, args...), written: map[string]bool{}}
	serveNamesOnHub(t, s.Hub, map[string]netip.Addr{outsideName: outsideAddr})
	require.NoError(t, s.RunOperator(t.Context(), s.args...))
	return s
}

// asWeb is a service as its author would write it for Nomad alone: a mapped port, the default address_mode and a check.
// env goes into the task's variable VERSION, so another value makes Nomad replace the allocations.
func asWeb(name string, env ...string) func(*nomad.TaskGroup) {
	return func(group *nomad.TaskGroup) {
		group.Networks[0].DynamicPorts = []nomad.Port{{Label: "http", To: int(portA)}}
		check := healthCheck("http", "", "")
		check.Path = "/health"
		group.Services = []*nomad.Service{{Name: name, Provider: "nomad", PortLabel: "http", Checks: []nomad.ServiceCheck{check}}}
		group.Update = &nomad.UpdateStrategy{MaxParallel: new(1), MinHealthyTime: new(time.Second)}
		group.Migrate = &nomad.MigrateStrategy{MinHealthyTime: new(time.Second)}
		group.Spreads = []*nomad.Spread{{Attribute: "${node.unique.name}", Weight: new(int8(100))}}
		group.ShutdownDelay = new(2 * time.Second)
		group.Tasks[0].Env = map[string]string{"ANSWER_UDP": "1", "VERSION": strings.Join(env, "")}
	}
}

// startCaller runs a job that calls HOST:PORT 50 times a second, and waits for its first answer.
func (s *site) startCaller(t *testing.T, job lab.Job, address string) lab.Alloc {
	t.Helper()
	caller := s.runSpec(t, job, func(group *nomad.TaskGroup) { group.Tasks[0].Env = map[string]string{"CALL": address} })[0]
	awaitCalls(t, caller, func(c lab.Call) bool { return c.Who != "" })
	return caller
}

// awaitCalls waits for half a second's calls in a row that are all as wanted.
func awaitCalls(t *testing.T, caller lab.Alloc, wanted func(lab.Call) bool) {
	t.Helper()
	start := time.Now()
	awaitThat(t, "the calls of "+caller.String(), func() error {
		calls, err := caller.Calls(start)
		if len(calls) < 25 {
			return errors.Join(err, errors.New("there are too few"))
		}
		calls = calls[len(calls)-25:]
		if at := slices.IndexFunc(calls, func(c lab.Call) bool { return !wanted(c) }); at >= 0 {
			return fmt.Errorf("one is %+v", calls[at])
		}
		return nil
	})
}

// callsDuring returns the calls that began while change ran, or in the second after it.
func callsDuring(t *testing.T, caller lab.Alloc, change func()) (calls []lab.Call) {
	t.Helper()
	start := time.Now()
	change()
	time.Sleep(time.Second)
	end := time.Now()
	// The caller gives up on a connection after 8 s, so a missing call is at worst a late failure.
	for due := int(end.Sub(start) / (20 * time.Millisecond)); len(calls) < due-1 && time.Since(end) < 12*time.Second; time.Sleep(200 * time.Millisecond) {
		all, err := caller.Calls(start)
		require.NoError(t, err)
		calls = slices.DeleteFunc(all, func(c lab.Call) bool { return c.Began.After(end) })
	}
	require.Greater(t, len(calls), int(40*end.Sub(start).Seconds()))
	return calls
}

// holdCalls fails the test if any call fails while change runs.
func holdCalls(t *testing.T, caller lab.Alloc, what string, change func()) {
	t.Helper()
	calls := callsDuring(t, caller, change)
	slowest := slices.MaxFunc(calls, func(a, b lab.Call) int { return int(a.Took - b.Took) }).Took
	failed := failedOf(calls)
	t.Logf("%s: %d calls, %d failed, the slowest took %s", what, len(calls), len(failed), slowest.Round(time.Millisecond))
	assert.Empty(t, failed[:min(len(failed), 3)], what)
}

func failedOf(calls []lab.Call) []lab.Call {
	return slices.DeleteFunc(slices.Clone(calls), func(c lab.Call) bool { return c.Failure == "" })
}

func answerers(calls []lab.Call) (ids []string) {
	for _, c := range calls {
		ids = append(ids, c.Who)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func idsOf(allocs ...lab.Alloc) (ids []string) {
	for _, a := range allocs {
		ids = append(ids, a.ID)
	}
	return slices.Sorted(slices.Values(ids))
}

type serviceList struct {
	Services []service.Service
	Problems []service.Problem
}

// awaitService waits until `service list` shows a service of that full name as wanted.
func (s *site) awaitService(t *testing.T, name string, wanted func(service.Service) bool) (found service.Service) {
	t.Helper()
	awaitThat(t, "the service "+name, func() error {
		list, _, err := answerOf[serviceList](s.Nodes[0].Netreap(t.Context(), "service", "list", "-o", "json", name))
		if err != nil || len(list.Services) != 1 || !list.Services[0].Address.IsValid() || !wanted(list.Services[0]) {
			return errors.Join(err, fmt.Errorf("the list is %+v", list))
		}
		found = list.Services[0]
		return nil
	})
	return found
}

// healthy wants just that many instances, all healthy.
func healthy(count int) func(service.Service) bool {
	return func(s service.Service) bool { return len(s.Instances) == count && len(s.Healthy()) == count }
}

// inTask runs a command in an allocation's container, which has BusyBox if its image does.
func inTask(ctx context.Context, a lab.Alloc, argv ...string) (string, error) {
	return a.Node.Run(ctx, append([]string{"docker", "exec", "server-" + a.ID}, argv...)...)
}

// runShell starts an idle BusyBox task, whose look-ups are glibc's. /alloc/lookup in it looks a name up with musl.
func (s *site) runShell(t *testing.T, job lab.Job) lab.Alloc {
	t.Helper()
	a := s.runSpec(t, job, func(group *nomad.TaskGroup) {
		group.Tasks[0].SetConfig("image", lab.BusyboxImage).SetConfig("args", []string{"sh", "-c", "trap exit TERM; sleep 9999d & wait"})
	})[0]
	source := filepath.Join(t.TempDir(), "lookup.c")
	require.NoError(t, os.WriteFile(source, []byte(muslLookup), 0o644))
	require.NoError(t, tools.Run(exec.Command("musl-gcc", "-static", "-o", a.File("lookup"), source)))
	return a
}

const muslLookup = `#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
int main(int count, char **names) {
	struct addrinfo *found;
	int failure = getaddrinfo(names[1], 0, 0, &found);
	if (failure) return fputs(gai_strerror(failure), stderr), 1;
	return puts(inet_ntoa(((struct sockaddr_in *)found->ai_addr)->sin_addr)) < 0;
}
`

func muslFinds(t *testing.T, a lab.Alloc, name string) string {
	t.Helper()
	out, err := inTask(t.Context(), a, "/alloc/lookup", name)
	require.NoError(t, err)
	return strings.TrimSpace(out)
}

func wget(ctx context.Context, a lab.Alloc, url string) (string, error) {
	return inTask(ctx, a, "timeout", "15", "wget", "-q", "-O", "-", url)
}

// held is a connection that stays open until its instance ends.
type held struct {
	who string
	// ended receives when and how the connection ended.
	ended chan heldEnd
}

type heldEnd struct {
	at  time.Time
	err error
}

// holdEach keeps one connection open, through the service's address, to each of that many instances.
func holdEach(t *testing.T, from lab.Alloc, to netip.AddrPort, instances int) (all []held) {
	t.Helper()
	for tries := 0; len(all) < instances; tries++ {
		require.Less(t, tries, 200, "some instance gets no connection")
		conn, err := from.Netns().DialContext(t.Context(), "tcp", to.String())
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		id := make([]byte, len(from.ID))
		_, errWrite := io.WriteString(conn, "GET /hold\r\n")
		_, errRead := io.ReadFull(conn, id)
		require.NoError(t, errors.Join(errWrite, errRead))
		if slices.ContainsFunc(all, func(h held) bool { return h.who == string(id) }) {
			require.NoError(t, conn.Close())
			continue
		}
		h := held{string(id), make(chan heldEnd, 1)}
		go func() {
			var err error
			for err == nil {
				_, err = conn.Read(id)
				err = errors.Join(err, conn.SetReadDeadline(time.Now().Add(5*time.Second)))
			}
			h.ended <- heldEnd{time.Now(), err}
		}()
		all = append(all, h)
	}
	return all
}

// checkHeld wants each connection open if its instance runs, and otherwise closed by the instance itself. It counts the closed ones.
func (s *site) checkHeld(t *testing.T, all []held) (closed int) {
	t.Helper()
	for _, h := range all {
		alloc, _, err := s.Nomad.Allocations().Info(h.who, nil)
		require.NoError(t, err)
		select {
		case end := <-h.ended:
			closed++
			assert.ErrorIs(t, end.err, io.EOF)
			assert.WithinDuration(t, alloc.TaskStates["server"].FinishedAt, end.at, 1500*time.Millisecond, "the connection to %s", h.who)
		default:
			assert.Equal(t, nomad.AllocClientStatusRunning, alloc.ClientStatus, "the connection to %s is open", h.who)
		}
	}
	return closed
}
