package capacity_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/capacity"
	"github.com/netreap/netreap/pkg/report"
)

func TestForecast(t *testing.T) {
	web, db := jobSelector("web"), jobSelector("db")
	cluster := capacity.Cluster{
		Agent: policy.Newest(), Limit: 1000, Policies: []policy.Record{record(t, "db", fromRanges(db, 90, 10))},
		Identities: append(runs(98), capacity.Identity{Labels: job("web")}, capacity.Identity{Labels: job("db")}),
	}
	for name, c := range map[string]struct {
		step policy.Step
		want []string
	}{
		"80% is not more than 80%, and a map that stays as it is gets no word": {set(record(t, "new", fromRanges(web, 80, 10))), nil},
		"unused identities are peers": {
			set(record(t, "new", fromNamespace(web, 9))),
			[]string{`^job "default/web", group "main": its rules would need 900 entries in a policy map of 1000 \(90%\). Policy "new" costs most, and 98 of the 100 identities`},
		},
		"other policies count, and the fullest comes first": {
			set(record(t, "new", fromNamespace(inNamespace, 2)), record(t, "web", fromRanges(web, 61, 10))),
			[]string{`^job "default/db".* would need 1100 .*would be dropped. Policy "db" costs most`, `^job "default/web".* would need 810 .*"web" costs most`},
		},
		"a job that does not run yet": {
			set(record(t, "new", fromRanges(jobSelector("later"), 100, 10))), []string{`^a workload labelled "netreap:nomad.job_id=later", once it runs: its rules would need 1000 `},
		},
		"a correction": {policy.Step{Remove: []string{"db"}}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			warnings := capacity.Forecast(cluster, c.step)
			require.Len(t, warnings, len(c.want))
			for i, want := range c.want {
				require.Regexp(t, want, warnings[i].String())
			}
		})
	}
}

func TestTightest(t *testing.T) {
	for name, c := range map[string]struct {
		nodes        []report.Node
		minor, limit int
	}{
		"no node":               {nil, policy.NewestMinor, 16384},
		"all maps are larger":   {[]report.Node{{Agent: "1.20.5", PolicyMapSize: 65536}, {Agent: "1.17.1", PolicyMapSize: 20000}}, 17, 20000},
		"one node does not say": {[]report.Node{{Agent: "1.15.19", PolicyMapSize: 65536}, {}}, 15, 16384},
	} {
		cluster := capacity.Tightest(c.nodes)
		require.Equal(t, []int{c.minor, c.limit}, []int{cluster.Agent.Minor, cluster.Limit}, name)
	}
}

// BenchmarkForecast adds a rule that nearly fills every map, so that none can be skipped.
func BenchmarkForecast(b *testing.B) {
	for _, size := range []struct{ workloads, policies int }{{170, 500}, {1700, 5000}} {
		b.Run(fmt.Sprintf("%d-workloads-%d-policies", size.workloads, size.policies), func(b *testing.B) {
			cluster := capacity.Cluster{Agent: policy.Newest(), Limit: size.workloads * 11}
			name := func(i int) string { return fmt.Sprint("job", i%size.workloads) }
			for i := range size.workloads {
				cluster.Identities = append(cluster.Identities, capacity.Identity{Labels: job(name(i))})
			}
			for i := range size.policies {
				rule := fmt.Sprintf(`{"endpointSelector": %s, "egress": [{"toEndpoints": [%s], %s}]}`, jobSelector(name(i)), jobSelector(name(i*7+1)), toPorts(1))
				cluster.Policies = append(cluster.Policies, record(b, fmt.Sprint(i), rule))
			}
			step := set(record(b, "wide", fromNamespace(inNamespace, 10)))
			for b.Loop() {
				require.Len(b, capacity.Forecast(cluster, step), size.workloads)
			}
		})
	}
}
