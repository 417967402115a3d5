package contract

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policydir"
)

func (n Node) testAuditMode(t *testing.T) {
	for _, on := range []bool{true, false} {
		require.NoError(t, n.Audit(on))
		eventually(t, func(c *assert.CollectT) {
			mode, err := n.Agent.Mode(t.Context())
			require.NoError(c, err)
			require.Equal(c, agent.Mode{Audit: on}, mode)
		})
	}
}

func (n Node) loaded(t *testing.T) (loaded policydir.Loaded, revision uint64) {
	revision, err := n.Agent.ScanRules(t.Context(), func(r io.Reader) (err error) {
		loaded, err = policydir.ScanLoaded(r)
		return err
	})
	require.NoError(t, err)
	return loaded, revision
}

// awaitHost waits until the host's endpoint is at the agent's revision, and that has stood still for a second.
func (n Node) awaitHost(t *testing.T) (host agent.Endpoint) {
	eventually(t, func(c *assert.CollectT) {
		all, err := n.Agent.Endpoints(t.Context())
		require.NoError(c, err)
		at := slices.IndexFunc(all, agent.Endpoint.IsHost)
		require.GreaterOrEqual(c, at, 0)
		host = all[at]
		time.Sleep(time.Second)
		_, revision := n.loaded(t)
		require.Equal(c, revision, host.PolicyRevision)
	})
	return host
}

// testReadBack checks the behaviour of the agent from which pkg/policy/readback draws its conclusions.
func (n Node) testReadBack(t *testing.T, features policy.Agent) {
	dir, err := policydir.Open(n.PolicyDir)
	require.NoError(t, err)
	write := func(job string) {
		dir.Set(policydir.Record{ID: "a", Rules: []byte(rule(job, ""))})
		_, err := dir.Flush(features)
		require.NoError(t, err)
	}
	write("first")
	before := n.awaitHost(t)
	write("second")
	after := n.awaitHost(t)
	require.Equal(t, before.PolicyRevision+1, after.PolicyRevision, "a file adds one to the revision")
	require.Equal(t, before.ComputedRevision, after.ComputedRevision, "and leaves the host's policy alone")
	n.testAuditMode(t)
	require.Greater(t, n.awaitHost(t).ComputedRevision, after.PolicyRevision, "which a change of settings does not")

	files, err := filepath.Glob(filepath.Join(n.PolicyDir, "*.yaml"))
	require.NoError(t, err)
	for _, name := range []string{"copy.yaml", "copy.yaml.ignored"} {
		require.NoError(t, os.Link(files[0], filepath.Join(n.PolicyDir, name)))
	}
	n.awaitHost(t)
	loaded, _ := n.loaded(t)
	require.Equal(t, policydir.Loaded{Generations: dir.Generations(), Others: []string{"copy.yaml"}}, loaded)

	require.NoError(t, os.RemoveAll(n.PolicyDir))
	require.NoError(t, os.Mkdir(n.PolicyDir, 0o700))
	write("third")
	n.awaitHost(t)
	loaded, _ = n.loaded(t)
	require.Zero(t, loaded, "the agent reads only the directory that it found at its start")
	n.restart(t)
	n.awaitHost(t)
	loaded, _ = n.loaded(t)
	require.Equal(t, dir.Generations(), loaded.Generations)
}
