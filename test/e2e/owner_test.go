//go:build e2e

package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/test/lab"
)

// spawnContained starts netreap in a mount namespace whose /run holds only the shipped job's volumes.
func spawnContained(t *testing.T, node *lab.Node, name string, args ...string) *lab.Daemon {
	t.Helper()
	volumes := regexp.MustCompile(`"(/var/run/[^:"]+):/var/run/([^:"]+)`).FindAllStringSubmatch(shippedFile(t, "nomad/netreap.nomad.hcl"), -1)
	require.NotEmpty(t, volumes)
	script := []string{"mkdir -p /var/lib/contained", "mount -t tmpfs none /var/lib/contained"}
	for _, volume := range volumes {
		source, target := volume[1], "/var/lib/contained/"+volume[2]
		script = append(script, "mkdir -p "+source+" "+target, "mount --bind "+source+" "+target)
	}
	script = append(script, "mount --rbind /var/lib/contained /run", `exec netreap "$@"`)
	d, err := node.Spawn(name, append([]string{"unshare", "--mount", "sh", "-ec", strings.Join(script, "\n"), "-"}, args...)...)
	require.NoError(t, err)
	return d
}

func TestOneOperatorOwnsANode(t *testing.T) {
	const waits = "another operator owns this node"
	s := startSite(t, lab.Options{}, inEtcd)
	node := s.web.Node
	s.put(t, "web", ruleList(allowRule("web", "friend", portA)))
	awaitVerdicts(t, s.onlyFriend(portA)...)
	// An operator with these settings would open web.
	s.putKey(t, "other/web", "[]")
	other := []string{"--policies-prefix=other", "--cni-socket="}

	var contained *lab.Daemon
	holdVerdicts(t, s.onlyFriend(portA), func() {
		contained = spawnContained(t, node, "contained", other...)
		awaitDaemonLog(t, contained, waits)
		s.sync(t)
		require.NotContains(t, contained.Log(), "Found the agent")
		require.NoError(t, contained.Stop())

		// The other way round: the one in the container takes over from the job.
		contained = spawnContained(t, node, "successor", "--cni-socket=")
		awaitDaemonLog(t, contained, waits)
		require.NoError(t, s.StopOperator(t.Context()))
		awaitDaemonLog(t, contained, "takes the node over")
	})

	byHand, err := node.SpawnNetreap("by-hand")
	require.NoError(t, err)
	awaitDaemonLog(t, byHand, waits, "holds the lock")
	require.NoError(t, node.Agent.Restart(t.Context()))
	s.put(t, "web", ruleList(allowRule("web", "friend", portB)))
	awaitVerdicts(t, s.onlyFriend(portB)...)
	require.NotContains(t, byHand.Log(), "Found the agent")

	require.NoError(t, contained.Kill())
	s.put(t, "web", ruleList(allowRule("web", "friend", portA)))
	awaitVerdicts(t, s.onlyFriend(portA)...)
	awaitDaemonLog(t, byHand, "takes the node over")
}
