package inspect

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestExplainToAService(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"web.json": `{"ID": "site", "Namespace": "shop", "TaskGroups": [{"Name": "main", "Networks": [{"Mode": "cni/cilium", "DynamicPorts": [{"Label": "http", "To": 8080}]}],
			"Services": [{"Name": "web", "PortLabel": "http", "Meta": {"netreap_port": "80"}}, {"Name": "portless"}]}]}`,
		"closed.yaml": `{endpointSelector: {}, ingress: [{}]}`,
		"allow.yaml":  `{endpointSelector: {matchLabels: {"netreap:nomad.job_id": cart}}, egress: [{toServices: [{k8sService: {serviceName: web, namespace: shop}}], toPorts: [{ports: [{port: "8080"}]}]}]}`,
		"dns.yaml":    `{endpointSelector: {matchLabels: {"netreap:nomad.job_id": cart}}, egress: [{toEntities: [host], toPorts: [{ports: [{port: "53"}]}]}]}`,
	} {
		require.NoError(t, os.WriteFile(name, []byte(text), 0o644))
	}
	const both = "-f allow.yaml -f dns.yaml --from shop/cart "
	for args, want := range map[string]struct {
		status int
		text   string
	}{
		both + "--job web.json --to web":                                  {0, "on 8080/tcp"},
		both + "--job web.json --to web.shop.service.nomad --port 80":     {0, "allowed: shop/cart -> web.shop.service.nomad (shop/site/main)"},
		both + "--job web.json --to shop/site --port 8080 --via direct":   {0, "allowed"},
		both + "--job web.json --to web --port 8080":                      {2, "it has the ports [80]"},
		both + "--job web.json --to site --port 8080":                     {2, "for a job, give NS/JOB"},
		both + "--job web.json --to portless --port 8080":                 {0, "allowed"},
		both + "--job web.json --to portless --port 8081":                 {1, "denied"},
		"-f closed.yaml --from shop/site --job web.json --to web":         {2, "balanced to the caller itself"},
		both + "--job web.json --to web --via mapped":                     {2, "straight"},
		both + "--to web.shop.service.nomad --port 8080":                  {0, "no --job describes"},
		both + "--to web.bank.service.nomad --port 8080":                  {1, "denied by default"},
		both + "--to web.shop.service.nomad":                              {2, "give --port"},
		"-f allow.yaml --from shop/cart --job web.json --to web":          {1, "denied: shop/cart -> its node's resolver on 53/udp"},
		"-f allow.yaml --from shop/other --job web.json --to web -o json": {0, `"port": "80/tcp"`},
	} {
		got := execute(explainCommand(), "", args)
		assert.Equal(t, want.status, got.status, args)
		assert.Contains(t, got.stdout+got.stderr, want.text, args)
	}
}
