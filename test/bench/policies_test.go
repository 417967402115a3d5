//go:build bench

package bench

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/policy"
)

const (
	policyCount = 5000
	// fileCount is that of the policy directory, whose hash of a name is a stored format.
	fileCount = 64
	// The target's ports: those of a set's canaries, those that single changes open, and one that no rule allows.
	firstCanaryPort = 20000
	firstChangePort = 21000
	forbiddenPort   = 19999
)

// stored is a policy as it is in the store.
type stored struct{ name, text string }

// policySet is a cluster's policies. Most are about jobs on other nodes. The
// canaries, one in each file of the directory and the last by name, each open a
// port of the target, so all are open only once the whole set is enforced.
type policySet struct {
	all   []stored
	ports []uint16
	// plain are the indexes in all of those that are no canary.
	plain []int
}

func fileOf(name string) byte { return sha256.Sum256([]byte(name))[0] % fileCount }

func newPolicySet(count int) (set policySet) {
	set.all = make([]stored, count)
	covered := map[byte]bool{}
	for i := range slices.Backward(set.all) {
		name := fmt.Sprintf("policy-%05d", i)
		if file := fileOf(name); covered[file] {
			set.all[i] = stored{name, betweenJobs(i, 8080)}
			set.plain = append(set.plain, i)
		} else {
			port := uint16(firstCanaryPort + len(covered))
			covered[file] = true
			set.all[i] = stored{name, opening(port)}
			set.ports = append(set.ports, port)
		}
	}
	return set
}

func jobSelector(job string) string {
	return fmt.Sprintf(`{"matchLabels":{"netreap:nomad.job_id":%q}}`, job)
}

func toPort(port uint16, protocol string) string {
	return fmt.Sprintf(`"toPorts":[{"ports":[{"port":"%d","protocol":%q}]}]`, port, protocol)
}

// betweenJobs lets one job reach another. Neither runs in the lab.
func betweenJobs(i int, port uint16) string {
	return fmt.Sprintf(`[{"endpointSelector":%s,"ingress":[{"fromEndpoints":[%s],%s}]}]`,
		jobSelector(fmt.Sprint("service-", i)), jobSelector(fmt.Sprint("client-", i)), toPort(port, "TCP"))
}

// opening lets the hub reach a port of the target.
func opening(port uint16) string {
	return fmt.Sprintf(`[{"endpointSelector":%s,"ingress":[{"fromEntities":["world"],%s}]}]`, jobSelector(targetJob), toPort(port, "UDP"))
}

func (s stored) rules(t *testing.T) policy.Rules {
	t.Helper()
	rules, err := policy.Decode([]byte(s.text))
	require.NoError(t, err)
	return rules
}
