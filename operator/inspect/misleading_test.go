package inspect

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/operator/offline"
	"github.com/netreap/netreap/test/tools"
)

func validate(stdin, args string) result {
	root := &cobra.Command{}
	root.AddCommand(offline.PolicyCommands()...)
	return execute(root, stdin, "validate "+args)
}

func TestMisleadingFilesGetTheSameWordFromValidateAndExplain(t *testing.T) {
	t.Chdir("testdata/misleading")
	for file, want := range map[string]string{
		"range-from-zero":       "starts at 0 is every port",
		"authentication":        "drops every connection",
		"peer-takes-world":      `{key: "netreap:nomad.namespace", operator: Exists}`,
		"dead-selector":         "write netreap:nomad.job_id",
		"kubernetes-label":      "policy.serviceaccount",
		"namespace-misses":      `governs only the Nomad namespace "infra"`,
		"deny-closes-all":       "enableDefaultDeny",
		"fqdn-without-dns":      "no DNS rule",
		"explain-hides-warning": "k8s:role",
		"wrong-hint":            "Cilium cannot deny by name",
	} {
		checked := validate("", "--strict "+file+".yaml")
		assert.Equal(t, 1, checked.status, file)
		assert.Contains(t, checked.stderr, want)
		explained := execute(explainCommand(), "", "--from default/updater --to 192.0.2.7 --port 443 -f "+file+".yaml")
		for line := range strings.Lines(checked.stderr) {
			if _, said, found := strings.Cut(strings.Replace(line, "warning: ", "", 1), file+".yaml: "); found {
				assert.Contains(t, explained.stderr, said)
			}
		}
		assert.NotContains(t, explained.stderr, "may still allow")
	}
}

func TestMisleadingJobs(t *testing.T) {
	t.Chdir("testdata/misleading")
	t.Setenv("NOMAD_NAMESPACE", "")
	run := execute(explainCommand(), "", "-f run-labels.yaml --job run-labels.json --from default/nightly-export --to 192.0.2.7 --port 443")
	assert.Zero(t, run.status)
	assert.Contains(t, run.stderr, "selects no run")
	assert.Contains(t, execute(labelsCommand(), "", "run-labels.json").stdout, "netreap:nomad.parent_job_id=nightly-export\n")

	bridge := execute(explainCommand(), "", "-f outside-cilium.yaml --job outside-cilium.json --from 192.0.2.7 --to default/payroll --port 8080")
	assert.Equal(t, 2, bridge.status)
	assert.Contains(t, bridge.stderr, `no answer for default/payroll/api, since its network mode is "bridge"`)
	assert.Contains(t, execute(labelsCommand(), "", "outside-cilium.json").stderr, `"bridge"`)
	assert.Contains(t, execute(labelsCommand(), "", "task-meta.json").stderr, "belongs on the group")

	const docker = `{"ID": "a", "TaskGroups": [{"Name": "g", "Networks": [{"Mode": "cni/cilium"}], "Tasks": [{"Name": "t", "Config": {"network_mode": "host"}}]}]}`
	bypass := execute(explainCommand(), docker, "--offline --job - --from default/a --to 192.0.2.7 --port 1")
	assert.Equal(t, 2, bypass.status)
	assert.Contains(t, bypass.stderr, `network_mode "host"`)
}

func TestOtherMistakesOfTheSameKinds(t *testing.T) {
	for rule, want := range map[string]string{
		`{endpointSelector: {matchLabels: {"netreap:nomad.jobid": a}}, ingress: [{}]}`:                                                    "nomad.job_id",
		`{endpointSelector: {matchLabels: {"netrep:nomad.job_id": a}}, ingress: [{}]}`:                                                    "netreap:nomad.job_id",
		`{endpointSelector: {matchExpressions: [{key: "nomad:nomad.namespace", operator: NotIn, values: [a]}]}, ingress: [{}]}`:           "netreap:nomad.namespace",
		`{endpointSelector: {}, ingress: [{fromEndpoints: [{matchExpressions: [{key: "nomad:tier", operator: NotIn, values: [bad]}]}]}]}`: "the whole internet",
		`{endpointSelector: {}, ingressDeny: [{fromCIDR: [192.0.2.0/24]}]}`:                                                               "enableDefaultDeny: {ingress: false}",
		`{nodeSelector: {matchLabels: {"netreap:nomad.pool": a}}, ingress: [{fromEntities: [all]}]}`:                                      "nomad.",
		`{endpointSelector: {}, egress: [{}], egressDeny: [{toCIDR: [192.0.2.0/24], toPorts: [{ports: [{port: "0", endPort: 80}]}]}]}`:    "starts at 0",
	} {
		got := validate(rule, "--strict -")
		assert.Equal(t, 1, got.status, rule)
		assert.Contains(t, got.stderr, want)
	}
}

func withNomad(t *testing.T) {
	t.Helper()
	nomad, err := tools.Find("nomad")
	tools.Need(t, err)
	t.Setenv("PATH", filepath.Dir(nomad))
	t.Setenv("NOMAD_ADDR", "http://127.0.0.1:1")
	t.Setenv("NOMAD_NAMESPACE", "")
}

func TestTheShippedExamplesGetNoWarning(t *testing.T) {
	withNomad(t)
	t.Chdir("../../nomad/examples")
	got := validate("", "--strict policies jobs")
	assert.Equal(t, result{got.stdout, "", 0}, got)
	got = execute(TestCommand(), "", "tests.yaml -f policies --job jobs")
	assert.Equal(t, result{got.stdout, "", 0}, got)
}

func TestAPolicyInAJobInHCL(t *testing.T) {
	withNomad(t)
	t.Chdir(t.TempDir())
	const job = `variable "rules" {}
job "db" {
  meta = { "netreap.policy" = file(var.rules) }
  group "main" {
    network {
      mode = "cni/cilium"
      port "sql" {}
    }
    task "db" { driver = "docker" }
  }
}`
	for name, text := range map[string]string{
		"db.nomad.hcl": job,
		"good.yaml":    `ingress: [{fromEndpoints: [{matchLabels: {"netreap:nomad.job_id": web}}], toPorts: [{ports: [{port: sql}]}]}]`,
		"label.yaml":   `ingress: [{toPorts: [{ports: [{port: http}]}]}]`,
		"other.yaml":   `{endpointSelector: {matchLabels: {"netreap:nomad.job_id": web}}, ingress: [{}]}`,
	} {
		require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
	}
	assert.Equal(t, result{"db.nomad.hcl: valid, the job default/db with 1 rule of its own\n", "", 0}, validate("", "--strict db.nomad.hcl --var rules=good.yaml"))
	for args, want := range map[string]string{
		"--var rules=label.yaml":                    `no port block has the label "http"`,
		"--var rules=other.yaml":                    "can govern only its own job",
		"--var rules=good.yaml --job-policies=shop": `does not name the namespace "default"`,
		"": "nomad does not take it as a job",
	} {
		got := validate("", "db.nomad.hcl "+args)
		assert.Equal(t, 1, got.status)
		assert.Contains(t, got.stderr, want)
	}
	for args, want := range map[string]int{"default/web --port sql": 0, "default/web --port 80": 1, "other/web --port sql": 1, "default/web --port http": 2} {
		assert.Equal(t, want, execute(explainCommand(), "", "--offline --job db.nomad.hcl --var rules=good.yaml --via direct --to default/db --from "+args).status, args)
	}
}

func TestExplainNamesPingsNodesAndScope(t *testing.T) {
	const rules = `
- endpointSelector: {matchLabels: {"netreap:nomad.job_id": web}}
  egress:
    - toFQDNs: [{matchPattern: "*.example.com"}]
    - toEntities: [host]
      toPorts: [{ports: [{port: "53"}], rules: {dns: [{matchPattern: "*"}]}}]
    - toCIDR: [192.0.2.0/24]
      icmps: [{fields: [{type: 8}]}]`
	const host = `{nodeSelector: {matchLabels: {"netreap:nomad.node_pool": edge}}, enableDefaultDeny: {ingress: false}, ingressDeny: [{toPorts: [{ports: [{port: "22"}]}]}]}`
	const nodes = "--enable-host-firewall --node a,netreap:nomad.node_pool=edge --node b --from 192.0.2.7 --port 22 --to node:"
	for _, c := range []struct {
		rules, args string
		status      int
		says        string
	}{
		{rules, "--from a/web --to API.example.com. --port 443", 0, "egress[0]"},
		{rules, "--from a/web --to 192.0.2.7 --port icmp", 0, "egress[2]"},
		{rules, "--from a/web --to 192.0.2.7 --port 13/icmp", 1, "closed by -"},
		{rules, "--from a/web --to 192.0.2.7 --port 443 --namespace b", 0, "no policy restricts"},
		{rules, "--from a/web --to 192.0.2.7 --port 443 --namespace a", 1, "closed by -"},
		{rules, "--from a/web --to 192.0.2 --port 443", 2, ""},
		{host, nodes + "a", 1, "ingressDeny[0]"},
		{host, nodes + "b", 0, ""},
		{host, nodes + "c", 2, ""},
	} {
		got := execute(explainCommand(), c.rules, "-f - "+c.args)
		assert.Equal(t, c.status, got.status, "%s: %s", c.args, got.stderr)
		assert.Contains(t, got.stdout, c.says)
	}
}

func TestAJobsPolicyThatWouldBeOverlookedIsRefused(t *testing.T) {
	const job = `{"ID": "a", %s, "TaskGroups": [{"Name": "g", "Networks": [{"Mode": "cni/cilium"}]}]}`
	for _, key := range []string{"netreap-policy", "NETREAP_POLICY", "netreap.policies", "netreap.polcy", "netreap/policy"} {
		assert.Contains(t, validate(fmt.Sprintf(job, `"Meta": {"`+key+`": "ingress: [{}]"}`), "-").stderr, "would leave the job open", key)
	}
	assert.Contains(t, validate(fmt.Sprintf(job, `"ParameterizedJob": {"MetaOptional": ["netreap_policy"]}`), "-").stderr, "whoever dispatches")
	assert.Zero(t, validate(fmt.Sprintf(job, `"Meta": {"netreap_port": "80", "backup_policy": "daily"}`), "--strict -").status)
}

func TestAPortLabelIsJudgedAtEachNumberThatItMayHave(t *testing.T) {
	const job = `{"ID": "a", "Namespace": "n", "Meta": {"netreap.policy": "{enableDefaultDeny: {ingress: false}, ingressDeny: [{toPorts: [{ports: [%s]}]}]}"}, "TaskGroups": [{"Name": "g",
		"Networks": [{"Mode": "cni/cilium", "DynamicPorts": [{"Label": "dyn"}, {"Label": "http", "To": 8080}, {"Label": "HTTP", "To": 9090}]}]}]}`
	for c, want := range map[[2]string]int{
		{"{port: 30000, endPort: 32767}", "dyn"}: 2, {"{port: 20000, endPort: 32767}", "dyn"}: 1, {"{port: dyn}", "dyn"}: 1,
		{"{port: HTTP}", "9090"}: 1, {"{port: HTTP}", "8080"}: 0, {"{port: HTTP}", "HTTP"}: 1, {"{port: HTTP}", "http"}: 0,
	} {
		assert.Equal(t, want, execute(explainCommand(), fmt.Sprintf(job, c[0]), "--offline --job - --from n/b --to n/a --via direct --port "+c[1]).status, c)
	}
}
