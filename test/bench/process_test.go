//go:build bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/test/lab"
)

// ownMemory is a process's RssAnon, in MiB.
func ownMemory(t *testing.T, pid int) float64 {
	t.Helper()
	memory, err := statusField(pid, "RssAnon")
	require.NoError(t, err)
	return memory
}

// statusField is one of the amounts of memory that the kernel gives for a process, in MiB.
func statusField(pid int, name string) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), name+":")
	var kiB float64
	_, err = fmt.Sscan(rest, &kiB)
	return kiB / 1024, err
}

// cpuTime is how long a process's threads have run.
func cpuTime(t *testing.T, pid int) (total time.Duration) {
	t.Helper()
	files, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	require.NoError(t, err)
	require.NotEmpty(t, files, "process %d has ended", pid)
	for _, file := range files {
		var ran time.Duration
		if text, err := os.ReadFile(file); err == nil { // A thread may end meanwhile.
			_, err = fmt.Sscan(string(text), &ran)
			require.NoError(t, err)
		}
		total += ran
	}
	return total
}

// awaitIdle keeps the work left over from one measurement out of the next.
func awaitIdle(t *testing.T, pids ...int) {
	t.Helper()
	awaitIdleFor(t, 150*time.Millisecond, pids...)
}

func awaitIdleFor(t *testing.T, window time.Duration, pids ...int) {
	t.Helper()
	used := func() (total time.Duration) {
		for _, pid := range pids {
			total += cpuTime(t, pid)
		}
		return total
	}
	await(t, "idle processes", 0, func() bool {
		before := used()
		time.Sleep(window)
		return used()-before < window/10
	})
}

// await is for waits that are timed: unlike lab.Await, it keeps its pace.
func await(t *testing.T, what string, pause time.Duration, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(pause) {
		require.Less(t, time.Since(start), lab.Patience, "waiting for %s", what)
	}
}

// ticks are the machine's CPU time since it started: all of it, and what its hypervisor gave to others.
type ticks struct{ all, stolen float64 }

func readTicks() (t ticks, err error) {
	text, err := os.ReadFile("/proc/stat")
	if err != nil {
		return t, err
	}
	var user, nice, system, idle, iowait, irq, softirq float64
	_, err = fmt.Sscanf(string(text), "cpu %f %f %f %f %f %f %f %f", &user, &nice, &system, &idle, &iowait, &irq, &softirq, &t.stolen)
	t.all = user + nice + system + idle + iowait + irq + softirq + t.stolen
	return t, err
}

// busyShare is the part of the next second that the machine's CPUs are not idle.
func busyShare() (float64, error) {
	var up, idle [2]float64
	for i := range 2 {
		time.Sleep(time.Duration(i) * time.Second)
		text, err := os.ReadFile("/proc/uptime")
		if err == nil {
			_, err = fmt.Sscan(string(text), &up[i], &idle[i])
		}
		if err != nil {
			return 0, err
		}
	}
	return max(0, 1-(idle[1]-idle[0])/(up[1]-up[0])/float64(runtime.NumCPU())), nil
}
