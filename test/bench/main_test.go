//go:build bench

// Package bench measures netreap beside a floor and a baseline, and prints one
// table. A missed target is a line of that table, and never fails a test.
// docs/performance.md has the method.
package bench

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/netreap/netreap/test/tools"
)

const (
	// peerEnv names the older Netreap's binary.
	peerEnv = "NETREAP_BENCH_PEER"
	// quickEnv, if set, cuts repetitions and sizes to a tenth, for work on the benchmark itself.
	quickEnv = "NETREAP_BENCH_QUICK"
	// agentEnv replaces the recommended flags of the agent. It has spaces between them.
	agentEnv = "NETREAP_BENCH_AGENT_FLAGS"
	// binaryEnv names the netreap to measure, to the lab too.
	binaryEnv = "NETREAP_LAB_BINARY"
)

// results is the one table that all tests add to.
var results table

func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(m *testing.M) (err error) {
	if os.Getenv(binaryEnv) == "" {
		dir, err := os.MkdirTemp("", "netreap-bench")
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(dir) }()
		path := filepath.Join(dir, "netreap")
		if err := errors.Join(tools.Build(path, "./operator"), os.Setenv(binaryEnv, path)); err != nil {
			return err
		}
	}
	before, errBefore := busyShare()
	start, errStart := readTicks()
	status := m.Run()
	end, errEnd := readTicks()
	after, errAfter := busyShare()
	fmt.Printf("\n%s\nBaseline: %s; for peak memory, `policy diff`, the map and `explain`, netreap's last release.\nOther work kept the CPUs %.0f%% busy before the run, and %.0f%% after it.\n",
		&results, baseline().name, 100*before, 100*after)
	fmt.Printf("A hypervisor took %.0f%% of their time during the run.\n\n", 100*(end.stolen-start.stolen)/(end.all-start.all))
	if os.Getenv(quickEnv) != "" {
		fmt.Println("This was a quick run: every size was a tenth of what its row says.")
	}
	if status != 0 {
		err = errors.New("a measurement could not be taken: test status " + strconv.Itoa(status))
	}
	return errors.Join(err, errBefore, errStart, errEnd, errAfter)
}

// reps is the repetitions, or the size, that is n in a full run.
func reps(n int) int {
	if os.Getenv(quickEnv) != "" {
		return max(1, n/10)
	}
	return n
}
