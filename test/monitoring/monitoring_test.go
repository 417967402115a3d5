// Package monitoring runs the shipped alerts and the dashboard's queries through Prometheus's own tool.
// The end-to-end suite holds their names to those that are served.
package monitoring

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/netreap/netreap/test/tools"
)

const shipped = "../../nomad/monitoring/"

// promtool runs a subcommand on a file with that text.
func promtool(t *testing.T, verb, text string) {
	t.Helper()
	path, err := exec.LookPath("promtool")
	if err != nil {
		dir, err := tools.Cached("promtool", func(dir string) error {
			// Unpacking Debian's package needs no root, and starts no server.
			const script = `mkdir -p "$1"; cd "$1"; apt-get download prometheus; dpkg-deb -x prometheus_*.deb .`
			return tools.Run(exec.CommandContext(t.Context(), "sh", "-ec", script, "sh", dir))
		})
		require.NoError(t, err, "put promtool on PATH, or on Debian run apt-get update")
		path = filepath.Join(dir, "usr", "bin", "promtool")
	}
	file := filepath.Join(t.TempDir(), "input.yaml")
	require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
	require.NoError(t, tools.Run(exec.CommandContext(t.Context(), path, verb, "rules", file)))
}

func TestEachAlertFiresAlone(t *testing.T) {
	cases := map[string]struct{ series, healthy, faulty string }{
		"NetreapDown":                {`up{job="netreap"}`, "1", "0"},
		"NetreapNotReady":            {`netreap_ready`, "1", "0"},
		"NetreapFault":               {`netreap_faults{kind="rules-lost"}`, "0", "1"},
		"NetreapEndpointsUnlabelled": {`netreap_label_lag_seconds`, "1", "90"},
		"NetreapPolicyLag":           {`netreap_policy_lag_seconds`, "1", "90"},
		"NetreapServices":            {"netreap_service_problems", "0", "1"},
		"NetreapNotRecording":        {"netreap_flows_recording", "1", "0"},
		"NetreapPolicyRefused":       {`netreap_policies_refused`, "0", "1"},
		"NetreapNoLeader":            {`netreap_leader{cluster_name="default"}`, "1", "0"},
		"NetreapRemovalsHeld":        {`netreap_removals_held{kind="nodes"}`, "0", "12"},
		"NetreapComponentFailing":    {`netreap_component_up{component="agent.follow"}`, "1", "0"},
		"NetreapFinding":             {`netreap_findings{check="cni-check"}`, "0", "1"},
	}
	path, err := filepath.Abs(shipped + "alerts.yaml")
	require.NoError(t, err)
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	var file struct {
		Groups []struct{ Rules []struct{ Alert string } }
	}
	require.NoError(t, yaml.Unmarshal(data, &file))
	var alerts []string
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			alerts = append(alerts, rule.Alert)
		}
	}
	require.ElementsMatch(t, slices.Collect(maps.Keys(cases)), alerts, "each alert needs a case")

	text := fmt.Sprintf("rule_files: [%q]\ntests:\n", path)
	for _, firing := range alerts {
		text += "- interval: 1m\n  input_series:\n  - {series: 'netreap_fault_info{kind=\"rules-lost\"}', values: 1+0x20}\n"
		for alert, c := range cases {
			value := c.healthy
			if alert == firing {
				value = c.faulty
			}
			text += fmt.Sprintf("  - {series: %q, values: %s+0x20}\n", c.series, value)
		}
		text += fmt.Sprintf(`  promql_expr_test:
  - {expr: 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 20m, exp_samples: [{labels: '{alertname=%q}', value: 1}]}
`, firing)
	}
	promtool(t, "test", text)
}

// A fault also makes its node not ready, which must not raise a second alert with the wrong advice.
func TestAFaultAlertsAtOnceWithItsRemedyAndClears(t *testing.T) {
	path, err := filepath.Abs(shipped + "alerts.yaml")
	require.NoError(t, err)
	promtool(t, "test", fmt.Sprintf(`rule_files: [%q]
tests:
- interval: 1m
  input_series:
  - {series: 'netreap_ready{instance="one"}', values: 1 0+0x10 1}
  - {series: 'netreap_faults{instance="one", kind="rules-lost"}', values: 0 1+0x10 0}
  - {series: 'netreap_faults{instance="one", kind="stray-rules"}', values: 0+0x12}
  - {series: 'netreap_fault_info{instance="one", kind="rules-lost", cause="it has none", remedy="restart it"}', values: 1+0x12}
  - {series: 'netreap_fault_info{instance="one", kind="stray-rules", cause="it has more", remedy="move them"}', values: 1+0x12}
  alert_rule_test:
  - alertname: NetreapFault
    eval_time: 1m
    exp_alerts:
    - exp_labels: {severity: critical, instance: one, kind: rules-lost, cause: it has none, remedy: restart it}
      exp_annotations:
        summary: "Packets at one may disagree with the policies: it has none"
        description: %q
  - {alertname: NetreapNotReady, eval_time: 10m}
  - {alertname: NetreapFault, eval_time: 12m}
`, path, "The remedy: restart it. `netreap status` on the node has the details."))
}

// No operator can lead while etcd is full, and none is to blame.
func TestAFullStoreRaisesOnlyItsOwnAlert(t *testing.T) {
	path, err := filepath.Abs(shipped + "alerts.yaml")
	require.NoError(t, err)
	promtool(t, "test", fmt.Sprintf(`rule_files: [%q]
tests:
- interval: 1m
  input_series:
  - {series: 'netreap_ready{instance="one"}', values: 0+0x20}
  - {series: 'netreap_leader{instance="one", cluster_name="default"}', values: 0+0x20}
  - {series: 'netreap_findings{instance="one", check="store-full"}', values: 1+0x20}
  - {series: 'netreap_faults{instance="one", kind="store-full"}', values: 1+0x20}
  - {series: 'netreap_fault_info{instance="one", kind="store-full"}', values: 1+0x20}
  promql_expr_test:
  - {expr: 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 20m, exp_samples: [{labels: '{alertname="NetreapFault"}', value: 1}]}
`, path))
}

func TestDashboardQueriesParse(t *testing.T) {
	data, err := os.ReadFile(shipped + "dashboard.json")
	require.NoError(t, err)
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal(data, &dashboard))
	require.NotEmpty(t, dashboard.Panels)
	text := "groups:\n- name: dashboard\n  rules:\n"
	for i, panel := range dashboard.Panels {
		require.NotEmpty(t, panel.Targets)
		for j, target := range panel.Targets {
			text += fmt.Sprintf("  - {record: panel_%d_%d, expr: %q}\n", i, j, strings.ReplaceAll(target.Expr, "$__rate_interval", "5m"))
		}
	}
	promtool(t, "check", text)
}
