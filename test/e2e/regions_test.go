//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/test/lab"
)

// TestANodeOfAnotherRegionStays silences two nodes that the leader's Nomad does not know: one that it has purged, and one of another region.
func TestANodeOfAnotherRegionStays(t *testing.T) {
	ctx := t.Context()
	l := lab.Start(t, lab.Options{})
	require.NoError(t, l.RunOperator(ctx, "--gc-interval=1s", "--gc-grace=1s", "--lease-ttl=5s"))
	west, err := l.NewNode(ctx)
	require.NoError(t, err)
	config := fmt.Sprintf("region = \"west\"\nserver {\n enabled = true\n bootstrap_expect = 1\n server_join { retry_join = [%q] }\n}\n", lab.HubIP+":4648")
	require.NoError(t, os.WriteFile(filepath.Join(west.Dir, "nomad", "2-test.hcl"), []byte(config), 0o600))
	require.NoError(t, west.Launch())
	awaitThat(t, "two regions", func() error {
		regions, err := l.Nomad.Regions().List()
		if err == nil && len(regions) != 2 {
			return fmt.Errorf("they are %v", regions)
		}
		return err
	})
	operator, err := west.SpawnNetreap("netreap", "--role=node", "--lease-ttl=5s")
	require.NoError(t, err)
	cluster := keys.Cluster(keys.DefaultCluster)
	awaitKey := func(key string, wanted func(string) bool) {
		awaitThat(t, key, func() error {
			if value := agentsValue(t, l, key); !wanted(value) {
				return fmt.Errorf("it is %q", value)
			}
			return nil
		})
	}
	absent := func(value string) bool { return value == "" }
	awaitKey(cluster.Nodes()+west.Name, func(value string) bool { return strings.Contains(value, `"region":"west"`) })
	require.NoError(t, operator.Kill())
	awaitKey(cluster.Reports()+west.Name, absent)

	purged := l.Nodes[1]
	awaitKey(cluster.Nodes()+purged.Name, func(value string) bool { return !absent(value) })
	id, err := purged.NomadID()
	require.NoError(t, err)
	require.NoError(t, purged.PowerOff())
	_, _, err = l.Nomad.Nodes().Purge(id, nil)
	require.NoError(t, err)
	awaitKey(cluster.Nodes()+purged.Name, absent)
	require.NotEmpty(t, agentsValue(t, l, cluster.Nodes()+west.Name))
	require.NotEmpty(t, agentsValue(t, l, cluster.NodeEntries()+west.Name))
}
