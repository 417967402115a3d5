//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/flow/impact"
	"github.com/netreap/netreap/test/lab"
)

const (
	// publicPort is the mapped port by which the outside reaches the shop.
	publicPort = 8443
	draftDir   = "/run/tmp/drafts"
)

// application is nine jobs in two namespaces, as their authors would write them.
type application struct {
	*site
	// allocs has the allocations of each service job, by "namespace/job".
	allocs map[string][]lab.Alloc
}

// uses lists the TCP ports on which each job of the application calls another.
var uses = map[[2]string]uint16{
	{"shop/front", "shop/cart"}: 8080, {"shop/front", "shop/stock"}: 8080, {"shop/cart", "shop/db"}: 8080,
	{"shop/stock", "shop/db"}: 8080, {"shop/cart", "bank/pay"}: 8080, {"bank/pay", "bank/ledger"}: 8080,
}

// usualFlows are the connections of the application's service jobs and of its visitors, in the form of flowsAnswer.lines.
func usualFlows() []string {
	want := []string{
		"shop/cart/main to shop/stats/main, 8080/udp: passed",
		"bank/pay/main to " + outsideName + ", 8081/tcp: passed",
		lab.HubIP + " to shop/front/main, 8080/tcp: passed",
	}
	for pair, port := range uses {
		want = append(want, fmt.Sprintf("%s/main to %s/main, %d/tcp: passed", pair[0], pair[1], port))
	}
	return want
}

func talking(targets ...string) func(*nomad.TaskGroup) {
	return func(group *nomad.TaskGroup) { group.Tasks[0].Env["TALK"] = strings.Join(targets, " ") }
}

// startApplication starts the jobs, and waits until they have called each other for two seconds with no failure.
func startApplication(t *testing.T, s *site) *application {
	t.Helper()
	a, near, far := &application{s, map[string][]lab.Alloc{}}, s.Nodes[0], s.Nodes[1]
	var jobs []lab.Job
	submit := func(name string, node *lab.Node, count int, changes ...func(*nomad.TaskGroup)) {
		namespace, id, _ := strings.Cut(name, "/")
		job := lab.Job{ID: id, Namespace: namespace, Node: node, Groups: []lab.Group{{Name: "main", Count: count}}}
		spec := s.Spec(job)
		for _, change := range append([]func(*nomad.TaskGroup){asWeb(id)}, changes...) {
			change(spec.TaskGroups[0])
		}
		require.NoError(t, s.Submit(t.Context(), spec))
		jobs = append(jobs, job)
	}
	submit("shop/db", far, 1)
	submit("shop/stats", far, 1)
	submit("bank/ledger", far, 1)
	submit("bank/pay", far, 1, talking("tcp:ledger:8080", "tcp:"+outsideName+":8081"))
	submit("shop/stock", near, 1, talking("pool:db:8080"))
	submit("shop/cart", nil, 2, talking("tcp:db:8080", "tcp:pay.bank.service.nomad:8080", "udp:stats:8080"))
	submit("shop/front", near, 1, talking("tcp:cart:8080", "tcp:stock:8080"), func(group *nomad.TaskGroup) {
		group.Networks[0].DynamicPorts, group.Networks[0].ReservedPorts = nil, []nomad.Port{{Label: "http", Value: publicPort, To: int(portA)}}
	})
	for _, id := range []string{"report", "yearly"} {
		spec := s.Spec(lab.Job{ID: id, Namespace: "bank"})
		group := spec.TaskGroups[0]
		spec.Type, spec.Periodic = new(nomad.JobTypeBatch), &nomad.PeriodicConfig{Spec: new("0 0 29 2 *"), SpecType: new(nomad.PeriodicSpecCron)}
		group.Update, group.RestartPolicy, group.ReschedulePolicy = nil, &nomad.RestartPolicy{Attempts: new(0), Mode: new("fail")}, &nomad.ReschedulePolicy{Attempts: new(0)}
		group.Tasks[0].Env = map[string]string{"TALK": "tcp:ledger:8080", "TALK_ONCE": "1"}
		require.NoError(t, s.Submit(t.Context(), spec))
	}
	for _, job := range jobs {
		allocs, err := s.Allocs(t.Context(), job)
		require.NoError(t, err)
		a.allocs[job.Namespace+"/"+job.ID] = allocs
	}
	awaitThat(t, "the application", func() error {
		start := time.Now()
		time.Sleep(2 * time.Second)
		_, failed := a.calls(t, start)
		return errors.Join(failed...)
	})
	return a
}

func (a *application) one(name string) lab.Alloc { return a.allocs[name][0] }

// calls counts the calls that the jobs have begun since start, and lists the failed ones.
func (a *application) calls(t *testing.T, start time.Time) (count int, failed []error) {
	t.Helper()
	for _, name := range []string{"bank/pay", "shop/stock", "shop/cart", "shop/front"} {
		for _, alloc := range a.allocs[name] {
			calls, err := alloc.Calls(start)
			require.NoError(t, err)
			count += len(calls)
			for _, c := range calls {
				if c.Failure != "" {
					failed = append(failed, fmt.Errorf("%s at %s: %s", alloc, c.Began.Format(time.StampMilli), c.Failure))
				}
			}
		}
	}
	return count, failed
}

// visit has the hub call the shop's mapped port until the function that it returns is called, which gives the count and the failures.
func (a *application) visit() func() (int, error) {
	var visits int
	var failures error
	var running sync.WaitGroup
	done := make(chan struct{})
	running.Go(func() {
		for ; ; visits++ {
			select {
			case <-done:
				return
			case <-time.After(100 * time.Millisecond):
				failures = errors.Join(failures, a.Hub.Probe(a.Nodes[0].Port(publicPort)))
			}
		}
	})
	return sync.OnceValues(func() (int, error) { close(done); running.Wait(); return visits, failures })
}

// runReport starts a run of the periodic job, which must succeed.
func (a *application) runReport(t *testing.T) {
	t.Helper()
	evaluation, _, err := a.Nomad.Jobs().PeriodicForce("report", &nomad.WriteOptions{Namespace: "bank"})
	require.NoError(t, err)
	var status string
	awaitThat(t, "the report", func() error {
		allocs, _, err := a.Nomad.Evaluations().Allocations(evaluation, &nomad.QueryOptions{Namespace: "bank"})
		if len(allocs) == 0 || !slices.Contains([]string{nomad.AllocClientStatusComplete, nomad.AllocClientStatusFailed}, allocs[0].ClientStatus) {
			return errors.Join(err, errors.New("it has not ended"))
		}
		status = allocs[0].ClientStatus
		return nil
	})
	require.Equal(t, nomad.AllocClientStatusComplete, status)
}

// everyPair expects just the ports in use to be open between the jobs, and to and from the outside and the nodes.
func (a *application) everyPair() (want []lab.Expectation) {
	names := slices.Sorted(maps.Keys(a.allocs))
	for _, port := range lab.Ports[:2] {
		for _, from := range names {
			for _, to := range names {
				if from != to {
					want = append(want, lab.Expect(a.one(from), a.one(to), port, uses[[2]string{from, to}] == port))
				}
			}
			want = append(want,
				lab.Expect(a.Hub, a.one(from), port, from == "shop/front" && port == portA), blocked(a.one(from), a.Hub, port),
				blocked(a.one(from), a.Nodes[0], port), blocked(a.one(from), a.Nodes[1], port),
				lab.Expectation{Name: from + " to outside", From: a.one(from), To: netip.AddrPortFrom(outsideAddr, port), Pass: from == "bank/pay" && port == 8081})
		}
	}
	return append(want, blocked(a.allocs["shop/cart"][0], a.allocs["shop/cart"][1], portA))
}

type flowsAnswer struct {
	flow.Coverage
	Connections []struct {
		flow.Record
		Why impact.Reason
	}
}

// lines gives each kind as "FROM to TO, PORT: VERDICT".
func (f flowsAnswer) lines() (lines []string) {
	for _, c := range f.Connections {
		lines = append(lines, fmt.Sprintf("%s: %s", &c.Record, c.Verdict))
	}
	return lines
}

// awaitFlows waits until all nodes record, and `netreap flows` has those lines.
func (s *site) awaitFlows(t *testing.T, lines ...string) (answer flowsAnswer) {
	t.Helper()
	awaitThat(t, "the recorded connections", func() (err error) {
		answer, _, err = answerOf[flowsAnswer](s.Nodes[0].Netreap(t.Context(), "flows", "-o", "json"))
		for _, line := range lines {
			if !slices.Contains(answer.lines(), line) {
				err = errors.Join(err, fmt.Errorf("%q is not among\n%s", line, strings.Join(answer.lines(), "\n")))
			}
		}
		if answer.Recording != len(s.Nodes) {
			err = errors.Join(err, fmt.Errorf("not covered: %v", answer.Uncovered))
		}
		return err
	})
	return answer
}

// netreap runs a command on the first node, and returns all that it printed and its exit status.
func (s *site) netreap(t *testing.T, command string) (output string, status int) {
	t.Helper()
	binary, err := s.Binary()
	require.NoError(t, err)
	output = shellOn(t, s.Nodes[0].Host, fmt.Sprintf("status=0; %s %s 2>&1 || status=$?; echo $status", binary, command))
	last := strings.LastIndex(strings.TrimSpace(output), "\n") + 1
	status, err = strconv.Atoi(strings.TrimSpace(output[last:]))
	require.NoError(t, err)
	output = output[:last]
	t.Logf("netreap %s\n%s", command, output)
	return output, status
}
