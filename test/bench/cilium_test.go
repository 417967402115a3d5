//go:build bench

package bench

import (
	"testing"

	"github.com/netreap/netreap/test/lab"
)

func TestCilium120(t *testing.T) {
	r := newRig(t, lab.Cilium120)
	r.runCommonRows(t)
	t.Run("TenTimesPolicies", r.tenTimesPolicies)
	t.Run("PeakMemory", r.peakMemory)
	t.Run("Churn", r.churn)
	t.Run("Endpoints", r.endpoints)
}

func TestCilium115(t *testing.T) {
	r := newRig(t, lab.Cilium115)
	r.runCommonRows(t)
	t.Run("NomadBytes", r.nomadBytes)
	t.Run("NomadRead", r.nomadRead)
	t.Run("PeakMemory", r.peakMemory)
	t.Run("AgentRestart", r.agentRestart)
}

func (r *rig) runCommonRows(t *testing.T) {
	t.Run("TasksOfOneJob", func(t *testing.T) { r.tasks(t, "one new job", 1) })
	t.Run("TasksOfManyJobs", func(t *testing.T) { r.tasks(t, "30 new jobs", reps(taskCount)) })
	t.Run("AtRest", r.atRest)
	t.Run("ColdLoad", r.coldLoad)
	t.Run("OneChange", r.oneChange)
	t.Run("OperatorRestart", r.operatorRestart)
}
