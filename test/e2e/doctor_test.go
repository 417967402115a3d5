//go:build e2e

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/diagnose"
	"github.com/netreap/netreap/test/lab"
)

// The findings about connections and rights need no lab, so pkg/diagnose tests them.

type doctorAnswer struct {
	By string
	diagnose.Report
}

// awaitFindings runs a shell script, in which "$@" is netreap doctor, until it reports all of want.
// The script has its own mount namespace.
func (s *site) awaitFindings(t *testing.T, node *lab.Node, script string, want ...diagnose.Check) {
	t.Helper()
	binary, err := s.Binary()
	require.NoError(t, err)
	awaitThat(t, fmt.Sprint(want), func() error {
		answer, status, err := answerOf[doctorAnswer](node.Run(t.Context(), "unshare", "--mount", "sh", "-ec", script, "sh", binary, "doctor", "-o", "json"))
		for _, check := range want {
			if err != nil || status != 1 || !slices.ContainsFunc(answer.Findings, func(f diagnose.Finding) bool { return f.Check == check }) {
				return errors.Join(err, fmt.Errorf("status %d, %+v", status, answer))
			}
		}
		return nil
	})
}

func (s *site) testDoctorFindsNothing(t *testing.T) {
	s.awaitEnforced(t)
	s.awaitSum(t, "netreap_leader{", exactly(1))
	for _, node := range s.Nodes {
		for by, args := range map[string][]string{"operator": nil, "command": {"--local"}} {
			answer, status, err := answerOf[doctorAnswer](node.Netreap(t.Context(), append([]string{"doctor", "-o", "json"}, args...)...))
			require.NoError(t, err)
			assert.Equal(t, doctorAnswer{by, diagnose.Report{Findings: []diagnose.Finding{}, Skipped: []string{}}}, answer)
			assert.Zero(t, status)
		}
	}
	s.awaitSum(t, "netreap_findings{", exactly(0))
}

func (s *site) testDoctorFindsFaults(t *testing.T) {
	const here = `; exec "$@" --local`
	node := s.Nodes[1]
	cni := filepath.Join(node.Dir, "cni")
	for _, c := range []struct {
		script string
		want   diagnose.Check
	}{
		{"mount -t tmpfs none /run/cilium" + here, diagnose.AgentUnreachable},
		{"umount --lazy /sys/fs/bpf" + here, diagnose.BPFFS},
		{"mount -t tmpfs none " + cni + "/bin" + here, diagnose.CNIPlugin},
		{"mount -t tmpfs none " + cni + "/config" + here, diagnose.CNIConfig},
		{"mount -t tmpfs none " + filepath.Dir(lab.PolicyDir) + here, diagnose.PolicyDirMissing},
		{"mkdir -p /var/lib/other; mount --bind /var/lib/other " + lab.PolicyDir + here, diagnose.PolicyDirDiffers},
		{`exec "$@" --cluster-name=other`, diagnose.ClusterName},
	} {
		s.awaitFindings(t, node, c.script, c.want)
	}

	conflist := filepath.Join(cni, "config", "cilium.conflist")
	good, err := os.ReadFile(conflist)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(conflist, []byte(strings.Replace(lab.PlainCNI, `"disableCheck": true,`, "", 1)), 0o644))
	s.put(t, "misspelt", ruleList(allowRule("wbe", "friend", portA)))
	s.put(t, "cut-short", "[{")
	s.awaitFindings(t, node, `exec "$@"`, diagnose.CNICheck, diagnose.PolicySelectsNone, diagnose.PolicyRefused)
	awaitLogLine(t, node, "diagnosis", "check=cni-check", "disableCheck")
	s.awaitSum(t, `netreap_findings{check="policy-selects-nothing"}`, exactly(1))
	require.NoError(t, os.WriteFile(conflist, good, 0o644))
	awaitLogLine(t, node, "no longer found", "check=cni-check")
}

func (s *site) testDoctorFindsAgentFaults(t *testing.T) {
	ctx, node := t.Context(), s.Nodes[1]
	require.NoError(t, s.StopOperator(ctx))
	require.NoError(t, s.Submit(ctx, s.Spec(lab.Job{ID: "unlabelled", Node: node})))
	s.awaitFindings(t, node, `exec "$@"`, diagnose.EndpointInit, diagnose.OperatorNotRunning, diagnose.NoLeader)

	// As in a container, this operator has a directory of its own and cannot see the agent's process.
	binary, err := s.Binary()
	require.NoError(t, err)
	s.put(t, "new", ruleList(allowRule("web", "friend", portA)))
	operator, err := node.Spawn("contained", "unshare", "--pid", "--fork", "--kill-child", "--mount-proc", binary, "--policy-dir=/var/lib/contained", "--doctor-interval=2s")
	require.NoError(t, err)
	awaitThat(t, "the operator's own diagnosis", func() error {
		if log := operator.Log(); !strings.Contains(log, "check=policy-dir-differs") || !strings.Contains(log, "has not loaded its files") {
			return fmt.Errorf("its log is %s", log)
		}
		return nil
	})
	status, awaited := fetchMetrics(t, node.Host, "/readyz")
	assert.Equal(t, http.StatusServiceUnavailable, status, awaited)
	_, metrics := fetchMetrics(t, node.Host, "/metrics")
	assert.Contains(t, metrics, "\nnetreap_endpoints_unlabelled 1\n")
	assert.Regexp(t, `\nnetreap_label_lag_seconds [1-9]`, metrics)
	assert.Regexp(t, `\nnetreap_policy_lag_seconds [1-9]`, metrics)
	require.NoError(t, operator.Kill())

	normal := slices.Clone(node.Agent.Args)
	restart := func(program string, flags ...string) {
		t.Helper()
		require.NoError(t, node.Agent.Kill())
		kept := slices.DeleteFunc(slices.Clone(normal[1:]), func(arg string) bool { return strings.HasPrefix(arg, "--kvstore-opt=") })
		node.Agent.Args = slices.Concat([]string{program}, kept, flags)
		require.NoError(t, node.Agent.Launch())
	}
	etcd := "--kvstore-opt=etcd.config=" + s.EtcdConfigFile()
	_, err = node.Run(ctx, "sh", "-ec", "mkdir /run/policies /run/private; cp "+s.EtcdConfigFile()+" /run/private/etcd.yaml")
	require.NoError(t, err)
	restart(normal[0], "--kvstore-opt=etcd.config=/run/private/etcd.yaml", "--static-cnp-path=/run/policies", "--ipv4-range=10.77.0.0/16")
	s.awaitFindings(t, node, `exec "$@"`, diagnose.PolicyDirVolatile, diagnose.RangesOverlap)
	s.awaitFindings(t, node, `mount -t tmpfs none /run/private; exec "$@"`, diagnose.StoreFiles)

	restart(normal[0], etcd, "--cluster-name=other")
	operator, err = node.SpawnNetreap("other")
	require.NoError(t, err)
	s.awaitFindings(t, s.Nodes[0], `exec "$@"`, diagnose.ClusterName)
	require.NoError(t, operator.Stop())

	// The lab builds only supported agents, so this is one of them with another version written into it.
	path, err := node.Run(ctx, "sh", "-c", "command -v cilium-agent")
	require.NoError(t, err)
	program, err := os.ReadFile(strings.TrimSpace(path))
	require.NoError(t, err)
	future := filepath.Join(node.Dir, "future", "cilium-agent")
	require.NoError(t, os.Mkdir(filepath.Dir(future), 0o755))
	require.NoError(t, os.WriteFile(future, bytes.ReplaceAll(program, []byte(lab.Cilium120+" "), []byte("1.99"+lab.Cilium120[4:]+" ")), 0o755))
	restart(future, etcd, "--static-cnp-path=", "--identity-allocation-mode=crd")
	s.awaitFindings(t, node, `exec "$@"`, diagnose.AgentVersion, diagnose.PolicyDirUnset, diagnose.IdentityMode)
}
