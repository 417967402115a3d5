package flow_test

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/test/flows"
)

var now = time.Date(2026, 12, 1, 12, 0, 0, 0, time.UTC)

func TestAnEndOutlivesRunsAndMeta(t *testing.T) {
	run := func(id, version string) []string {
		return []string{"netreap:nomad.job_id=" + id, "netreap:nomad.namespace=a", "netreap:nomad.parent_job_id=sum", "netreap:nomad.task_group_id=g", "nomad:version=" + version}
	}
	first, labels := flow.EndOf(run("sum/periodic-1", "1"))
	second, _ := flow.EndOf(run("sum/dispatch-2", "2"))
	shared, kept := flow.EndOf(run("sum", "1"))
	assert.Equal(t, flow.End{Class: flow.Workload, Namespace: "a", Job: "sum", Runs: true, Group: "g"}, first)
	assert.Equal(t, []flow.End{first, first}, []flow.End{second, shared})
	assert.Equal(t, run("sum/periodic-TIME", "1"), labels)
	assert.Equal(t, run("sum", "1"), kept)
}

func TestMerge(t *testing.T) {
	for name, c := range map[string]struct{ source, destination, want []string }{
		"seen at both ends":  {[]string{"a/x a/y 80/tcp egress"}, []string{"a/x a/y 80/tcp"}, []string{"a/x/main to a/y/main, 80/tcp passed 3"}},
		"on two nodes":       {[]string{"a/x a/y 80/tcp"}, []string{"a/x a/y 80/tcp"}, []string{"a/x/main to a/y/main, 80/tcp passed 6"}},
		"left, and dropped":  {[]string{"a/x a/y 80/udp egress"}, []string{"a/x a/y 80/udp dropped"}, []string{"a/x/main to a/y/main, 80/udp dropped 3"}},
		"no answer, dropped": {[]string{"a/x a/y 80/tcp egress unanswered"}, []string{"a/x a/y 80/tcp dropped"}, []string{"a/x/main to a/y/main, 80/tcp dropped 3"}},
		"a name, at times":   {[]string{"a/x b.test@192.0.2.1 443/tcp"}, []string{"a/x 192.0.2.1 443/tcp"}, []string{"a/x/main to b.test, 443/tcp passed 6"}},
		"another's name": {
			[]string{"a/x b.test@192.0.2.1 443/tcp"}, []string{"a/y 192.0.2.1 443/tcp"},
			[]string{"a/x/main to b.test, 443/tcp passed 3", "a/y/main to 192.0.2.1, 443/tcp passed 3"},
		},
	} {
		nodes := map[string]flow.Node{"1": flows.Node(now, c.source...), "2": flows.Node(now, c.destination...)}
		for range 2 {
			var got []string
			for _, r := range flow.Merge(nodes, now.Add(flow.Kept-time.Second)) {
				got = append(got, fmt.Sprint(r, " ", r.Verdict, " ", r.Count))
			}
			assert.Equal(t, c.want, got, name)
		}
		assert.Empty(t, flow.Merge(nodes, now.Add(flow.Kept)), name)
	}
}

func TestPassingFindsADropHoweverItIsSeen(t *testing.T) {
	passing := flow.NewPassing(flow.Merge(flows.Cluster(now,
		"a/x b.test@192.0.2.1 443/tcp", "many a/x 80/tcp", "a/x host 20000-21000/tcp", "a/x a/y 81/tcp mapped", "a/x a/y 82/tcp suspect").Nodes, now))
	for line, want := range map[string]bool{
		"a/x 192.0.2.1 443/tcp": true, "a/x b.test@192.0.2.9 443/tcp": true, "192.0.2.5 a/x 80/tcp": true, "a/x host 20500/tcp": true, "a/x a/y 81/tcp": true,
		"a/x 192.0.2.2 443/tcp": false, "192.0.2.5 a/x 81/tcp": false, "a/x host 22/tcp": false, "a/x a/y 82/tcp": false,
	} {
		assert.Equal(t, want, passing.Find(&flows.Node(now, line).Records[0]) != nil, line)
	}
}

func sample() flow.Node {
	n := flows.Node(now, "a/x* b.test@2001:db8::1 443/tcp open", "192.0.2.1 a/y 1-9000/udp scan dropped", "a/x* a/y 80/tcp mapped suspect")
	n.Gaps = []flow.Gap{{From: n.Since, To: now, Cause: flow.EventsLost, Lost: 7}}
	return n
}

func TestTheStoredFormat(t *testing.T) {
	first, err := os.ReadFile("testdata/v1.json.gz")
	require.NoError(t, err)
	for _, value := range [][]byte{first, sample().Encode()} {
		got, err := flow.Decode(value)
		require.NoError(t, err)
		assert.Equal(t, sample(), got)
	}
	_, err = flow.Decode(first[:len(first)/2])
	assert.ErrorContains(t, err, "unreadable")
}

func TestCoverage(t *testing.T) {
	c := flow.NewCluster("c")
	late := flow.Node{Since: now.Add(-time.Minute), Written: now, Gaps: []flow.Gap{{To: now.Add(-time.Minute), Cause: flow.NotRecording}}}
	c.Nodes = map[string]flow.Node{"good": flows.Node(now), "late": late, "off": flows.Node(now), "departed": flows.Node(now)}
	on := &report.Recording{}
	got := c.Coverage([]report.Node{
		{Name: "good", Flows: on}, {Name: "late", Flows: on}, {Name: "off"}, {Name: "new", Flows: on}, {Name: "deaf", Flows: &report.Recording{Problem: "no Hubble", Remedy: "start it"}},
	}, []string{"silent"}, now)
	assert.Equal(t, now.Add(-time.Hour), got.Since)
	assert.Equal(t, 2, got.Recording)
	assert.Equal(t, "[off, whose records end at 2026-12-01T12:00:00Z: its operator runs without --flows new: it has yet to store its records "+
		"deaf: no Hubble: start it silent: its operator is not reporting]", fmt.Sprint(got.Uncovered))
	assert.Equal(t, "[late, from 2026-12-01T11:00:00Z for 59m0s: it was not recording]", fmt.Sprint(got.Gaps))
	assert.Zero(t, c.Coverage(nil, nil, now.Add(flow.Kept)).Since)
}

func TestUpkeepBoundsTheStore(t *testing.T) {
	for _, present := range []int{0, 2, 256, 257, 10000} {
		plan, _ := flow.Upkeep(flow.Plan{}, present, nil, now)
		size, anHour := plan.Share()
		assert.LessOrEqual(t, present*size, flow.ClusterBytes)
		assert.LessOrEqual(t, present*anHour, flow.ClusterBytesAnHour)
		assert.Positive(t, size)
	}
	departed := []flow.Departed{
		{Key: "old", Size: flow.ClusterBytes, Written: now.Add(-time.Hour)}, {Key: "new", Size: 1, Written: now}, {Key: "expired", Size: 1, Written: now.Add(-flow.Kept)},
	}
	plan, remove := flow.Upkeep(flow.Plan{}, 2, departed, now)
	assert.Equal(t, []flow.Departed{departed[0], departed[2]}, remove)
	assert.Equal(t, departed[0].Written, plan.Forgotten)
}
