package identities

import (
	"strings"

	"github.com/netreap/netreap/pkg/guard"
	"github.com/netreap/netreap/pkg/workload"
)

// Use is what the nodes' reports and Nomad say of the running workloads. It is a check on the agents' keys under value/, which a kvstore can lose.
type Use struct {
	// Partial says that nothing is known of some node.
	Partial bool

	numbers map[uint64]bool
	jobs    map[job]bool
}

// job is the values of two labels. One that an agent's filter has dropped is empty.
type job struct{ namespace, id string }

func jobOf(labels []string) (j job) {
	for _, label := range labels {
		switch key, value, _ := strings.Cut(label, "="); key {
		case workload.SourceNetreap + ":" + workload.KeyNamespace:
			j.namespace = value
		case workload.SourceNetreap + ":" + workload.KeyJob:
			j.id = value
		}
	}
	return j
}

// NewUse knows of no workload.
func NewUse() *Use { return &Use{numbers: map[uint64]bool{}, jobs: map[job]bool{}} }

// AddNumbers takes the identities that a node's endpoints have.
func (u *Use) AddNumbers(numbers []uint32) {
	for _, number := range numbers {
		u.numbers[uint64(number)] = true
	}
}

// AddGroup takes a group that may run on a node which does not name its identities.
// That node's settings are unknown too, so any identity of the job may be the group's.
func (u *Use) AddGroup(of workload.Job, group string) error {
	for _, shared := range []bool{false, true} {
		result, err := workload.Labels(of, group, workload.Options{ShareRuns: shared})
		if err != nil {
			return err
		}
		j := jobOf(result.Labels)
		u.jobs[j], u.jobs[job{namespace: j.namespace}], u.jobs[job{id: j.id}] = true, true, true
	}
	return nil
}

// Judge says what is known of an identity that has no claim, or that it is to be spared since its job may run.
func (u *Use) Judge(number uint64, labels []string) (evidence guard.Evidence, spare bool) {
	switch j := jobOf(labels); {
	case u.numbers[number]:
		return guard.InUse, false
	case u.jobs[j]:
		return guard.Unproven, true
	case u.Partial || j == job{}:
		// An identity that is no job's may be in use on a host that is not Nomad's.
		return guard.Unproven, false
	}
	return guard.Dead, false
}
