package workload

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestServiceNamesAreFilledInAsNomadWould(t *testing.T) {
	for written, want := range map[string]string{
		"":                                   "Shop-web-app",
		"${BASE}-db":                         "Shop-web-app-db",
		"${JOB}-${NOMAD_TASK_NAME}":          "Shop-app",
		"${NOMAD_JOB_ID}-${TASKGROUP}":       "shop-1-web",
		"zk-${NOMAD_ALLOC_INDEX}":            "zk-12",
		"a${NOMAD_SHORT_ALLOC_ID}":           "a01234567",
		"${NOMAD_META_a}${NOMAD_META_B}":     "taskgroup",
		"${NOMAD_NAMESPACE}-${NOMAD_META_c}": "ns-job",
		"${node.class}-${NOMAD_META_none}":   "${node.class}-${NOMAD_META_none}",
	} {
		job := Job{ID: "shop-1", Name: "Shop", Namespace: "ns", Meta: map[string]string{"a": "job", "b": "job", "c": "job"}, TaskGroups: []Group{{
			Name: "web", Meta: map[string]string{"a": "group", "b": "group"},
			Tasks: []Task{{Name: "app", Meta: map[string]string{"a": "task"}, Services: []Service{{Name: written}}}},
		}}}
		assert.Equal(t, want, job.Services("web", Placement{ID: "01234567-89ab", Name: "shop[1].web[12]"})[0].Name)
		assert.Equal(t, written, job.TaskGroups[0].Tasks[0].Services[0].Name)
	}
}

func TestServicesAreLabelsOnlyWhenAskedFor(t *testing.T) {
	job := Job{ID: "shop", Namespace: "ns", Meta: map[string]string{"service.nomad/web": "false"}, TaskGroups: []Group{{
		Name: "main", Services: []Service{{Name: "Web"}, {Name: "web"}, {Name: "a;b"}},
	}}}
	own := []string{"netreap:nomad.job_id=shop", "netreap:nomad.namespace=ns", "netreap:nomad.task_group_id=main"}
	off, err := Labels(job, "main", Options{})
	require.NoError(t, err)
	assert.Equal(t, append(own, "nomad:service.nomad/web=false"), off.Labels)
	on, err := Labels(job, "main", Options{Services: true})
	require.NoError(t, err)
	assert.Equal(t, append(own, "netreap:service.nomad/web=true"), on.Labels)
	assert.Len(t, on.LeftOut, 1)
}

func TestMetaKeysThatDifferInCaseAlwaysGiveTheSameServiceLabel(t *testing.T) {
	job := Job{ID: "shop", Meta: map[string]string{"tier": "a", "Tier": "b"}, TaskGroups: []Group{{Name: "web", Services: []Service{{Name: "${NOMAD_META_TIER}"}}}}}
	for range 200 {
		require.Equal(t, []string{KeyServicePrefix + "b"}, job.ServiceKeys("web", Placement{}))
	}
}
