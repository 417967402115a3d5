//go:build bench

package bench

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/cells/api"
	"github.com/netreap/netreap/pkg/diagnose"
)

const (
	// taskMemory is what the shipped jobs ask for, in MiB.
	taskMemory = 256
	// selfCheckAfter leaves a restart the time to end before the leader's first check of the cluster.
	selfCheckAfter = 20 * time.Second
)

// peakMemory measures an operator that leads, with 50,000 policies. The release runs with no limit, which it would exceed.
func (r *rig) peakMemory(t *testing.T) {
	set := newPolicySet(reps(10 * policyCount))
	r.reset(t, set.all...)
	defer commit(t, r.Etcd, putWorkloads(t, r.Etcd, reps(workloadCount)))
	rows := []row{
		{measure: r.release + ": peak own memory with 50,000 policies, in a task of 256 MiB: cold load"},
		{measure: r.release + ": the same, restart"},
		{measure: r.release + ": the same, the leader's self-check"},
		{measure: r.release + ": the same, the page with 1,700 workloads"},
	}
	for _, c := range []contender{netreap(), released(t)} {
		t.Run(c.name, func(t *testing.T) {
			for i, peak := range r.peaks(t, c, set) {
				*rows[i].column(c) = samples{peak}
			}
		})
	}
	for _, row := range rows {
		if row.section, row.unit = sectionMemory, "MiB"; row.netreap != nil {
			row.goals = []goal{atMost(row.netreap.median(), 200, " MiB")}
		}
		results.add(t, row)
	}
}

// peaks are those of a cold load, a restart, the self-check and the page.
func (r *rig) peaks(t *testing.T, c contender, set policySet) (peaks []float64) {
	var o operator
	measure := func(work func()) {
		start := time.Now()
		peaks = append(peaks, peakDuring(t, o.pid, work))
		t.Logf("%.0f MiB in %s, with %s of CPU time so far", peaks[len(peaks)-1], time.Since(start).Round(time.Second), cpuTime(t, o.pid).Round(time.Second/10))
	}
	catchUp := func() {
		await(t, "the operator", 100*time.Millisecond, o.isReady)
		r.settle(t, o)
	}
	r.clearNode(t)
	o = r.startTask(t, c, "NETREAP_DOCTOR_INTERVAL=0")
	measure(catchUp)
	for _, port := range set.ports {
		r.probe(t, port).await(t)
	}
	o.stop()

	o = r.startTask(t, c, "NETREAP_DOCTOR_INTERVAL="+selfCheckAfter.String())
	measure(catchUp)
	measure(func() {
		await(t, "the self-check", 100*time.Millisecond, func() bool {
			return o.isReady() && strings.Contains(o.log(), string(diagnose.PolicySelectsNone))
		})
	})
	browser := &http.Client{Transport: &http.Transport{DialContext: r.node.Netns().DialContext}}
	paths := []string{"/v1/cluster", c.mapPath(), "/v1/status"}
	if !c.isBaseline {
		paths = append(paths, "/v1/verdict?from=shop/service-0&to=shop/service-1", "/v1/traffic", "/v1/changes")
	}
	measure(func() {
		// Loads follow each other until one has met the next self-check.
		for start := time.Now(); time.Since(start) < selfCheckAfter+5*time.Second; {
			for _, path := range paths {
				fetch(t, browser, "http://"+api.DefaultAddress+path)
			}
		}
	})
	o.stop()
	return peaks
}

// startTask starts netreap as Nomad would, with the task's limit in its environment and enforced by the kernel.
func (r *rig) startTask(t *testing.T, c contender, env ...string) operator {
	t.Helper()
	at := r.realNode()
	if at.env = env; c.isBaseline {
		return r.startAt(t, c, at)
	}
	cgroup := newMemoryCgroup(t, taskMemory)
	at.env = slices.Concat(env, []string{fmt.Sprint("NOMAD_MEMORY_LIMIT=", taskMemory)}, cgroup.launcher())
	o := r.startAt(t, c, at)
	cgroup.add(t, o.pid)
	return o
}

// peakDuring is a process's greatest own memory while work runs, in MiB. The kernel's
// high-water mark misses no moment, but includes the program's file, whose part may
// have grown since the peak. So frequent readings of RssAnon count too.
func peakDuring(t *testing.T, pid int, work func()) float64 {
	t.Helper()
	const resetHighWaterMark = "5"
	require.NoError(t, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte(resetHighWaterMark), 0))
	done, highest := make(chan struct{}), make(chan float64, 1)
	go func() {
		for peak := 0.0; ; {
			now, _ := statusField(pid, "RssAnon") // work notices a process that has ended.
			peak = max(peak, now)
			select {
			case <-done:
				highest <- peak
				return
			case <-time.After(5 * time.Millisecond):
			}
		}
	}()
	func() {
		defer close(done)
		work()
	}()
	mark, err := statusField(pid, "VmHWM")
	require.NoError(t, err)
	file, err := statusField(pid, "RssFile")
	require.NoError(t, err)
	return max(<-highest, mark-file)
}
