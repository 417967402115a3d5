package workload

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func derive(t *testing.T, job Job, options Options) Result {
	t.Helper()
	job.Namespace = "shop"
	if job.TaskGroups == nil {
		job.TaskGroups = []Group{{Name: "main"}}
	}
	result, err := Labels(job, "main", options)
	require.NoError(t, err)
	return result
}

func TestGroupMetaOverridesJobMeta(t *testing.T) {
	job := Job{ID: "web", Meta: map[string]string{"tier": "web", "flag": ""}, TaskGroups: []Group{
		{Name: "other", Meta: map[string]string{"other": "x"}}, {Name: "main", Meta: map[string]string{"tier": "db"}},
	}}
	require.Equal(t, []string{
		"netreap:nomad.job_id=web", "netreap:nomad.namespace=shop", "netreap:nomad.task_group_id=main", "nomad:flag", "nomad:tier=db",
	}, derive(t, job, Options{}).Labels)
	_, err := Labels(job, "absent", Options{})
	require.ErrorContains(t, err, `no group "absent"`)
}

func TestIdentitiesStayFew(t *testing.T) {
	filter, err := NewFilter([]string{"nomad:!deploy_time"}, "")
	require.NoError(t, err)
	count := func(options Options) int {
		seen := map[string]bool{}
		for i := range 100 {
			result := derive(t, Job{
				ID: fmt.Sprint("report/dispatch-", i), ParentID: "report", ParameterizedJob: &Parameters{MetaOptional: []string{"input"}},
				Meta: map[string]string{"deploy_time": fmt.Sprint(i), "input": fmt.Sprint(i), "tier": "batch"},
			}, options)
			require.Subset(t, result.Labels, []string{"netreap:nomad.parent_job_id=report", "nomad:tier=batch"})
			seen[strings.Join(result.Labels, ";")] = true
		}
		return len(seen)
	}
	require.Equal(t, 100, count(Options{Filter: filter}))
	require.Equal(t, 100, count(Options{ShareRuns: true}))
	require.Equal(t, 1, count(Options{Filter: filter, ShareRuns: true}))
}

func TestAnAllowListKeepsNetreapsOwnLabels(t *testing.T) {
	filter, err := NewFilter([]string{"nomad:tier"}, "")
	require.NoError(t, err)
	result := derive(t, Job{ID: "web", Meta: map[string]string{"tier": "a", "other": "b"}}, Options{Filter: filter})
	require.Len(t, result.Labels, 4)
	require.Equal(t, []string{"other"}, result.Filtered)
	_, err = NewFilter([]string{"nomad:("}, "")
	require.ErrorContains(t, err, "--labels")
}

func TestMatches(t *testing.T) {
	want := []string{"a", "b"}
	require.True(t, Matches(want, []string{"b", "a"}, nil))
	require.True(t, Matches(want, []string{"a"}, []string{"b", "c"}))
	require.False(t, Matches(want, []string{"a"}, nil))
	require.False(t, Matches(want, []string{"a", "b", LabelInit}, nil))
}
