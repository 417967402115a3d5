package nomad

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/netreap/netreap/pkg/workload"
)

func TestEnded(t *testing.T) {
	for _, c := range []struct {
		status, poststop string
		want             bool
	}{
		{"failed", "dead", true},
		{"complete", "dead", true},
		{"failed", "running", false},
		{"failed", "pending", false},
		{"complete", "running", false},
		{"lost", "dead", false},
		{"running", "dead", false},
	} {
		a := Allocation{ClientStatus: c.status, TaskStates: map[string]TaskState{"main": {State: "dead"}, "poststop": {State: c.poststop}}}
		assert.Equal(t, c.want, a.Ended(), "%+v", c)
	}
	assert.True(t, Allocation{ClientStatus: "failed"}.Ended(), "no task ever started")
}

func TestLabelsCanChange(t *testing.T) {
	meta := map[string]string{"tier": "db"}
	onJob := workload.Job{Meta: meta, TaskGroups: []workload.Group{{Name: "main"}}}
	groups := func(groups ...workload.Group) workload.Job { return workload.Job{TaskGroups: groups} }
	for name, c := range map[string]struct {
		job             workload.Job
		desired, client string
		want            bool
	}{
		"job meta":             {onJob, "run", "pending", true},
		"group meta":           {groups(workload.Group{Name: "main", Meta: meta}), "run", "running", true},
		"task meta":            {groups(workload.Group{Name: "main", Tasks: []workload.Task{{}, {Meta: meta}}}), "run", "running", true},
		"disconnected":         {onJob, "run", "unknown", true},
		"another group's meta": {groups(workload.Group{Name: "other", Meta: meta}, workload.Group{Name: "main"}), "run", "running", false},
		"told to stop":         {onJob, "stop", "running", false},
		"evicted":              {onJob, "evict", "running", false},
		"failed":               {onJob, "run", "failed", false},
	} {
		a := Allocation{TaskGroup: "main", Job: c.job, DesiredStatus: c.desired, ClientStatus: c.client}
		assert.Equal(t, c.want, a.LabelsCanChange(), name)
	}
}
