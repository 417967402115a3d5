package inspect

import (
	"encoding/xml"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

// inBank makes the jobs pay/db, pay/api and shop/web, and a policy in which db admits api on 5432, and more.
func inBank(t *testing.T, more string) {
	t.Helper()
	t.Chdir(t.TempDir())
	require.NoError(t, os.Mkdir("jobs", 0o700))
	for _, name := range []string{"pay/db", "pay/api", "shop/web"} {
		namespace, id, _ := strings.Cut(name, "/")
		job := fmt.Sprintf(`{"ID": %q, "Namespace": %q, "TaskGroups": [{"Name": "main", "Networks": [{"Mode": "cni/cilium"}],
			"Services": [{"Name": %[1]q, "PortLabel": "5432", "AddressMode": "alloc"}]}]}`, id, namespace)
		require.NoError(t, os.WriteFile("jobs/"+id+".json", []byte(job), 0o600))
	}
	require.NoError(t, os.WriteFile("db.yaml", []byte(`
endpointSelector: {matchLabels: {"netreap:nomad.job_id": db}}
ingress:
  - {fromEndpoints: [{matchLabels: {"netreap:nomad.job_id": api}}], toPorts: [{ports: [{port: "5432", protocol: TCP}]}]}
  - `+more), 0o600))
}

func runTest(tests, args string) result {
	return execute(TestCommand(), tests, "- -f db.yaml --job jobs "+args)
}

func TestNothingOutsideANamespaceReachesAJob(t *testing.T) {
	const sealed = `- {from: "*", fromExcept: pay/*, to: pay/db, expect: denied}`
	for leak, want := range map[string]string{
		`{}`: "",
		`{fromEndpoints: [{matchLabels: {"netreap:nomad.job_id": web}}], toPorts: [{ports: [{port: "9", protocol: UDP}]}]}`: "shop/web/main -> pay/db/main on 9/udp",
		`{fromEndpoints: [{matchLabels: {"netreap:nomad.job_id": web}}], icmps: [{fields: [{type: 8}]}]}`:                   "on 8/icmp",
		`{fromEndpoints: [{matchExpressions: [{key: "netreap:nomad.namespace", operator: NotIn, values: [pay, shop]}]}]}`:   "(any other)/(any other)",
		`{fromCIDRSet: [{cidr: 10.0.0.0/8, except: [10.0.0.0/9]}], toPorts: [{ports: [{port: "65535"}]}]}`:                  "10.128.0.0 -> pay/db/main on 65535/tcp",
		`{fromEntities: [remote-node]}`: "node:",
	} {
		inBank(t, leak)
		got := runTest(sealed, "")
		assert.Equal(t, want != "", got.status == 1, "%s: %v", leak, got)
		if assert.Contains(t, got.stdout, want); want != "" {
			assert.Contains(t, got.stdout, "FAIL -:1: ")
			assert.Contains(t, got.stdout, `allowed by policy "db", [0].ingress[1]`)
		}
	}
}

func TestWhatCannotBeJudgedIsAnError(t *testing.T) {
	inBank(t, "{}")
	for tests, want := range map[string]string{
		`{from: shop/wbe, to: pay/db, expect: denied}`:                        `no --job describes "shop/wbe" (the nearest is "shop/web/main")`,
		`{from: shop/web, to: pay/db/other, expect: denied}`:                  "pay/db/other",
		`{from: shpo/*, to: pay/db, expect: denied}`:                          "matches no job",
		`{from: "*", fromExcept: pya/*, to: pay/db, expect: denied}`:          "matches no job",
		`{from: shop/*, fromExcept: shop/*, to: pay/db, expect: denied}`:      "names no connection",
		`{from: shop/web, to: bd.pay.service.nomad, expect: denied}`:          "there is no service",
		`{from: shop/web, to: db, expect: denied}`:                            "there is no service",
		`{from: shop/web, to: db.pay.servce.nomad, port: 1, expect: denied}`:  "give NS/JOB",
		`{from: "node:x", to: pay/db, expect: denied}`:                        "there is no node",
		`{from: shop/web, to: pay/db, port: sql, expect: denied}`:             `the label "sql"`,
		`{from: shop/web, to: pay/db, port: 9-1, expect: denied}`:             "FIRST-LAST",
		`{from: shop/web, to: pay/db, port: 80, via: mapped, expect: denied}`: "names no connection",
		`{from: pay/api, to: pay/db, expect: allowed}`:                        "give the port",
		`{from: shop/web, to: pay/db, prot: 80, expect: denied}`:              `"prot" is unknown`,
		`{from: shop/web, to: pay/db, port: 80, expect: deny}`:                "use allowed or denied",
		`[]`: "it has no test",
	} {
		got := runTest(tests, "")
		assert.Equal(t, 2, got.status, tests)
		assert.Contains(t, got.stdout+got.stderr, want)
	}
}

func TestATestFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	inBank(t, "{}")
	const tests = `- name: "the <api> & its database"
  from: pay/api
  to: [pay/db, db]
  port: 5432
  expect: allowed
- from: pay/api
  to: pay/db
  port: 5000-6000
  expect: denied
`
	want := runTest(tests, "--junit report.xml")
	require.Equal(t, 1, want.status, want)
	assert.Contains(t, want.stdout, "FAIL -:6: pay/api to pay/db on 5000-6000")
	assert.Contains(t, want.stdout, "1 passed, 1 failed")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(tests)
	require.NoError(t, err)
	for _, saved := range []string{utf16, "\ufeff" + tests, strings.ReplaceAll(tests, "\n", "\r\n"), strings.ReplaceAll(tests, "\n", " \n"), strings.TrimSpace(tests)} {
		assert.Equal(t, want, runTest(saved, ""))
	}

	text, err := os.ReadFile("report.xml")
	require.NoError(t, err)
	var report struct {
		Suite junitSuite `xml:"testsuite"`
	}
	require.NoError(t, xml.Unmarshal(text, &report))
	assert.Equal(t, [3]int{2, 1, 0}, [3]int{report.Suite.Tests, report.Suite.Failures, report.Suite.Errors})
	assert.Equal(t, "the <api> & its database", report.Suite.Cases[0].Name)
	assert.Contains(t, report.Suite.Cases[1].Failure.Details, `policy "db", [0].ingress[0]`)
}
