//go:build bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/test/lab"
	"github.com/netreap/netreap/test/tools"
)

// contender is an operator under measurement.
type contender struct {
	name       string
	isBaseline bool
	// binary is empty for the baseline's method, which runs in this process.
	binary string
	// readyLine is what it logs once it has brought the agent up to date.
	readyLine string
}

func netreap() contender {
	return contender{name: "netreap", binary: os.Getenv(binaryEnv), readyLine: "The agent has a full set of policies"}
}

func baseline() contender {
	if binary := os.Getenv(peerEnv); binary != "" {
		return contender{name: "the older Netreap's binary", isBaseline: true, binary: binary, readyLine: "Initial policies sync complete"}
	}
	return contender{name: "the older Netreap's method (one event stream a node, one request a policy), since " + peerEnv + " is not set", isBaseline: true}
}

// released is netreap's last release, which is the baseline of the rows that the older Netreap has no part in.
func released(t *testing.T) contender {
	binary, err := tools.ReleasedBinary()
	require.NoError(t, err)
	return contender{name: "the last release", isBaseline: true, binary: binary, readyLine: netreap().readyLine}
}

// network names the CNI configuration that goes with the contender.
func (c contender) network() string {
	if c.isBaseline {
		return plainNetwork
	}
	return "cilium"
}

// column is where a contender's samples go.
func (r *row) column(c contender) *samples {
	if c.isBaseline {
		return &r.baseline
	}
	return &r.netreap
}

// place is what an operator finds around it.
type place struct {
	host        *lab.Host
	agentSocket string
	nomadURL    string
	prefix      string
	// env is for the binaries. It may end with a command that starts them.
	env []string
}

func (r *rig) realNode() place {
	return place{host: r.node.Host, nomadURL: "http://" + r.node.Port(lab.NomadPort).String(), prefix: keys.Policies}
}

// operator is a running contender.
type operator struct {
	// pid is 0 for the baseline's method.
	pid     int
	isReady func() bool
	log     func() string
	stop    func()
}

// start runs a contender on the real node until it is stopped or the test ends.
func (r *rig) start(t *testing.T, c contender) operator { return r.startAt(t, c, r.realNode()) }

func (r *rig) startAt(t *testing.T, c contender, at place) operator {
	t.Helper()
	if c.binary == "" {
		return r.startMethod(t, at)
	}
	argv := append([]string{"env", "NOMAD_ADDR=" + at.nomadURL, "CILIUM_SOCK=" + at.agentSocket}, at.env...)
	daemon, err := at.host.Spawn(fmt.Sprint("operator-", r.next()), append(argv, c.binary, "--policies-prefix", at.prefix)...)
	require.NoError(t, err)
	stop := func() { require.NoError(t, daemon.Stop()) }
	t.Cleanup(stop)
	return operator{pid: daemon.Pid(), stop: stop, log: daemon.Log, isReady: func() bool {
		if !daemon.Running() {
			require.FailNow(t, c.name+" has exited", daemon.Log())
		}
		return strings.Contains(daemon.Log(), c.readyLine)
	}}
}

func (o operator) awaitReady(t *testing.T) {
	t.Helper()
	await(t, "the operator", 2*time.Millisecond, o.isReady)
}

// load starts a contender, and waits until it has nothing left to do for the set, which is in the store.
func (r *rig) load(t *testing.T, c contender, set policySet) operator {
	t.Helper()
	o := r.start(t, c)
	o.awaitReady(t)
	for _, port := range set.ports {
		r.probe(t, port).await(t)
	}
	r.settle(t, o)
	return o
}

func (r *rig) settle(t *testing.T, o operator) {
	t.Helper()
	// An operator pauses between the moves that follow a load, which would pass for idleness.
	await(t, "an empty step file", 50*time.Millisecond, func() bool {
		info, err := os.Stat(filepath.Join(r.node.PolicyDir(), "netreap-step.yaml"))
		return err != nil || info.Size() < 1<<10
	})
	if o.pid == 0 {
		awaitIdle(t, r.node.Agent.Pid())
	} else {
		awaitIdle(t, r.node.Agent.Pid(), o.pid)
	}
}

// noListeners is the environment of operators that share a network namespace.
func noListeners() []string {
	return []string{"NETREAP_METRICS_ADDRESS=off", "NETREAP_API_ADDRESS=off"}
}
