package inspect

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/netreap/netreap/operator/cli"
)

type result struct {
	stdout, stderr string
	status         int
}

func execute(cmd *cobra.Command, stdin, args string) result {
	var stdout, stderr strings.Builder
	cmd.SetIn(strings.NewReader(stdin))
	cmd.SetOut(&stdout)
	cmd.SetErr(&stderr)
	cmd.SetArgs(strings.Fields(args))
	cmd.SilenceUsage = true
	status, err := 0, cmd.Execute()
	if _, usage := errors.AsType[cli.UsageError](err); usage {
		status = 2
	} else if err != nil {
		status = 1
	}
	return result{stdout.String(), stderr.String(), status}
}

func TestLabels(t *testing.T) {
	const shop = "netreap:nomad.job_id=shop netreap:nomad.namespace=dedicated "
	for args, want := range map[string]struct {
		labels   string
		warnings []string
	}{
		"two-groups.json --group front":     {shop + "netreap:nomad.task_group_id=front nomad:example.com/app_name=checkout nomad:tier=web", nil},
		"two-groups.json --group back":      {shop + "netreap:nomad.task_group_id=back nomad:example.com/app_name=checkout nomad:tier=db", nil},
		"borrowed-names.json --group front": {shop + "netreap:nomad.task_group_id=front nomad:tier=web", []string{`"nomad.job_id"`, `"nomad.namespace"`, `"note"`}},
		"periodic-run.json --group main": {
			"netreap:nomad.job_id=report/periodic-1798156800 netreap:nomad.namespace=dedicated netreap:nomad.parent_job_id=report netreap:nomad.task_group_id=main",
			[]string{"no selector can name"},
		},
		"two-groups.json --group back --labels nomad:!tier": {shop + "netreap:nomad.task_group_id=back nomad:example.com/app_name=checkout", []string{`"tier" is left out`}},
	} {
		got := execute(labelsCommand(), "", "testdata/jobs/"+args)
		assert.Zero(t, got.status, args)
		assert.Equal(t, strings.ReplaceAll(want.labels, " ", "\n")+"\n", got.stdout)
		assert.Equal(t, len(want.warnings), strings.Count(got.stderr, "\n"), got.stderr)
		for _, warning := range want.warnings {
			assert.Contains(t, got.stderr, warning)
		}
	}
}

func TestJobForms(t *testing.T) {
	t.Setenv("NOMAD_NAMESPACE", "")
	const job = `{"ID": "a\u001b[2J", "Namespace": null, "TaskGroups": [{"Name": "g"}]}`
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(job)
	require.NoError(t, err)
	for _, text := range []string{job, `{"Job": ` + job + "}\r\n", "\ufeff" + job, utf16} {
		assert.Equal(t, `"netreap:nomad.job_id=a\x1b[2J"`+"\nnetreap:nomad.namespace=default\nnetreap:nomad.task_group_id=g\n", execute(labelsCommand(), text, "-").stdout)
	}
	for text, want := range map[string]string{
		"":                                       "nomad job inspect",
		"{\njob \"web\" {}":                      "line 2",
		"[]":                                     "a job cannot be of type array",
		`{"ID": "a"}`:                            "no job with an ID and TaskGroups",
		"{\"ID\": \"a\",\n\"Meta\": {\"n\": 1}}": "line 2",
		"{\"ID\": \"caf\xe9\"}":                  "not UTF-8",
	} {
		got := execute(labelsCommand(), text, "-")
		assert.Equal(t, 1, got.status)
		assert.Contains(t, got.stderr, want)
	}
	assert.Contains(t, execute(labelsCommand(), job, "- --group h").stderr, `only ["g"]`)
}

func TestExplainOffline(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "ledger.yaml"), []byte(`
endpointSelector: {matchLabels: {netreap:nomad.job_id: ledger}}
ingress: [{fromEndpoints: [{matchLabels: {nomad:tier: web}}], toPorts: [{ports: [{port: "5432", protocol: TCP}]}]}]
egress: [{toCIDR: [192.0.2.0/24]}]
egressDeny: [{toCIDR: [192.0.2.9/32]}]`), 0o600))
	const shop = " --job testdata/jobs/two-groups.json --to finance/ledger --from dedicated/shop"
	for args, want := range map[string]result{
		"--port 5432/tcp" + shop + "/front":                               {stdout: `ingress: allowed by policy "ledger", [0].ingress[0]`},
		"--port 5432/udp" + shop + "/front":                               {stdout: "ingress: denied by default", status: 1},
		"--port 5432" + shop:                                              {stdout: "denied: dedicated/shop/back -> finance/ledger", status: 1},
		"--port 5432 --from dedicated/shop --to finance/ledger":           {stderr: "no meta", status: 1},
		"--port 5432 --from-labels nomad:tier=web --to a/ledger -o json":  {stdout: `"section": "ingress"`},
		"--port 1 --from a/ledger --to 192.0.2.8":                         {stdout: "[0].egress[0]"},
		"--port 1 --from a/ledger --to 192.0.2.9":                         {stdout: `denied by policy "ledger", [0].egressDeny[0]`, status: 1},
		"--port 0 --from a/b --to a/c":                                    {stderr: "1 to 65535", status: 2},
		"--port 1 --from web --to a/c":                                    {stderr: "default/web", status: 2},
		"--port 1 --from a/b --to 192.0.2.0/24":                           {stderr: "not a range", status: 2},
		"--port 1 --from-labels tier=web --to a/c":                        {stderr: "has no source", status: 2},
		"--port 1 --from a/b":                                             {stderr: "--to or --to-labels", status: 2},
		"--port 1 --from a/b --to a/c -f testdata/jobs/periodic-run.json": {stderr: "periodic-run.json", status: 2},
	} {
		got := execute(explainCommand(), "", "-f "+dir+" "+args)
		assert.Equal(t, want.status, got.status, args)
		assert.Contains(t, got.stdout, want.stdout, args)
		assert.Contains(t, got.stderr, want.stderr, args)
	}
}
