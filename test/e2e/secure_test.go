//go:build e2e

package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/test/certs"
	"github.com/netreap/netreap/test/lab"
)

const (
	installed = "/usr/share/netreap/nomad/"
	nomadTLS  = "https://" + lab.HubIP + ":4646"
	asAdmin   = "export NOMAD_ADDR=" + nomadTLS + " NOMAD_CACERT=/etc/nomad/ca.pem NOMAD_CLIENT_CERT=/etc/nomad/cli.pem NOMAD_CLIENT_KEY=/etc/nomad/cli-key.pem\n"

	nomadTLSConfig = `tls {
  http                   = true
  rpc                    = true
  verify_server_hostname = true
  verify_https_client    = true
  ca_file                = "/etc/nomad/ca.pem"
  cert_file              = "/etc/nomad/agent.pem"
  key_file               = "/etc/nomad/agent-key.pem"
}
`
	cniDirsConfig = "client {\n  cni_path = \"/opt/cni/bin\"\n  cni_config_dir = \"/opt/cni/config\"\n}\n"
)

// secureSite is a cluster installed from a release: Nomad with ACLs and mutual
// TLS, three etcd members with TLS and users, and no Consul.
type secureSite struct {
	*lab.Lab
	etcd    *shippedEtcd
	nomadCA *certs.Authority

	shop, customer, stranger lab.Alloc
}

func TestSecureInstall(t *testing.T) {
	s := &secureSite{nomadCA: certs.NewAuthority(t, "nomad")}
	s.Lab = lab.Start(t, lab.Options{Nodes: -1, NomadACL: true, CNIConfig: lab.PlainCNI, NomadClientConfig: nomadTLSConfig + cniDirsConfig})
	release := buildDist(t)
	s.install(t, release)

	t.Run("release", func(t *testing.T) { release.testContents(t, s.Hub) })
	t.Run("job-files", s.testJobFiles)
	if !t.Run("defaults", s.testDefaults) {
		return
	}
	t.Run("service", s.testService)
	t.Run("doctor", s.testDoctor)
	if !t.Run("split-roles", s.testSplitRoles) {
		return
	}
	firstTokens := s.operatorTokens(t)
	t.Run("doctor-with-split-roles", s.testDoctor)
	t.Run("refusals", s.testRefusals)
	t.Run("housekeeping", s.testHousekeeping)
	t.Run("variables", s.testVariables)
	t.Run("chart", s.testChart)
	t.Run("token-renewal", func(t *testing.T) { s.testRenewal(t, firstTokens) })
}

func (s *secureSite) admin(t *testing.T, script string) string {
	t.Helper()
	return shellOn(t, s.Hub, asAdmin+s.etcd.as("/etc/root")+"cd "+installed+"\n"+script)
}

// awaitScript waits until the script succeeds on the hub.
func (s *secureSite) awaitScript(t *testing.T, script string) {
	t.Helper()
	awaitThat(t, script, func() error {
		out, err := s.Hub.Run(t.Context(), "bash", "-ec", asAdmin+s.etcd.as("/etc/root")+script)
		if err != nil {
			return fmt.Errorf("%w\n%s", err, out)
		}
		return nil
	})
}

func (s *secureSite) install(t *testing.T, release distFiles) {
	ctx := t.Context()
	require.NoError(t, s.EtcdServer.Stop())
	require.NoError(t, s.Hub.OwnSystemDirs(t.Context()))
	release.installArchive(t, s.Hub)
	s.secureNomad(t)
	for _, install := range []func(*testing.T, *lab.Host){release.installPackage, release.installArchive} {
		node, err := s.NewNode(ctx)
		require.NoError(t, err)
		require.NoError(t, node.OwnSystemDirs(t.Context()))
		install(t, node.Host)
		installCertificate(t, s.nomadCA, node.Host, "client.global.nomad", "/etc/nomad/agent")
		shellOn(t, node.Host, "cp -P "+node.Dir+"/cni/bin/* /opt/cni/bin/; install -D -t /opt/cni/config "+installed+"cilium.conflist")
	}
	s.etcd = startShippedEtcd(t, s.Lab, s.Hub, s.Nodes[0].Host, s.Nodes[1].Host)
	for _, node := range s.Nodes {
		s.etcd.useShippedAgent(t, node)
		require.NoError(t, node.Launch())
	}
	for _, node := range s.Nodes {
		require.NoError(t, node.Ready(ctx))
	}
}

// secureNomad restarts the server with mutual TLS.
func (s *secureSite) secureNomad(t *testing.T) {
	installCertificate(t, s.nomadCA, s.Hub, "server.global.nomad", "/etc/nomad/agent")
	installCertificate(t, s.nomadCA, s.Hub, "cli.global.nomad", "/etc/nomad/cli")
	installFile(t, s.Hub, filepath.Join(s.Hub.Dir, "nomad", "tls.hcl"), nomadTLSConfig)
	cert, key := s.nomadCA.Issue(t, "cli.global.nomad", s.Hub.Addr)
	client := s.HTTPClient()
	client.Transport.(*http.Transport).TLSClientConfig = new(tls.Config)
	require.NoError(t, nomad.ConfigureTLS(client, &nomad.TLSConfig{CACertPEM: []byte(s.nomadCA.PEM), ClientCertPEM: []byte(cert), ClientKeyPEM: []byte(key)}))
	var err error
	s.Nomad, err = nomad.NewClient(&nomad.Config{Address: nomadTLS, SecretID: s.NomadToken, HttpClient: client})
	require.NoError(t, err)
	require.NoError(t, s.NomadServer.Restart(t.Context()))
}

// testJobFiles covers the variants that the lab cannot run.
func (s *secureSite) testJobFiles(t *testing.T) {
	s.admin(t, `for job in *.nomad.hcl; do nomad job validate -var image=netreap:1 -var service_provider=consul $job; done
for job in examples/jobs/*; do nomad job validate $job; done`)
}

func (s *secureSite) testDefaults(t *testing.T) {
	s.admin(t, `nomad acl policy apply -namespace default -job netreap netreap acl/nomad.hcl
nomad job run netreap.nomad.hcl
netreap policy apply --wait`+asAuthor+"examples/policies")
	// The stranger shows that the right is to all namespaces, and that a job's ID alone is not enough.
	jobs := []lab.Job{{ID: "shop", Node: s.Nodes[0]}, {ID: "customer", Node: s.Nodes[1]}, {ID: "customer", Namespace: "other", Node: s.Nodes[1]}}
	all, err := s.RunJobs(t.Context(), jobs...)
	require.NoError(t, err)
	s.shop, s.customer, s.stranger = all[0], all[1], all[2]
	awaitVerdicts(t, s.exampleVerdicts()...)
	s.awaitScript(t, "etcdctl get cilium/.heartbeat | grep -q .")
	s.admin(t, "netreap ipam list"+asAuthor)
	for _, node := range s.Nodes {
		require.NotContains(t, strings.ToLower(node.OperatorLog()+node.Agent.Log()), "permission denied")
	}
}

func (s *secureSite) exampleVerdicts() []lab.Expectation {
	const dns = 53
	return []lab.Expectation{
		passes(s.customer, s.shop, portA), blocked(s.customer, s.shop, portB), blocked(s.stranger, s.shop, portA),
		passes(s.customer, s.Hub, dns), passes(s.customer, s.customer.Node, dns), blocked(s.customer, s.Hub, portA),
		passes(s.stranger, s.Hub, portA),
	}
}

func (s *secureSite) testService(t *testing.T) {
	services, _, err := s.Nomad.Services().Get("netreap", nil)
	require.NoError(t, err)
	require.Len(t, services, len(s.Nodes))
	for _, service := range services {
		status, metrics := getFrom(t, s.Hub, fmt.Sprintf("http://%s:%d/metrics", service.Address, service.Port))
		require.Equal(t, http.StatusOK, status, metrics)
		require.Contains(t, metrics, "\nnetreap_")
		s.awaitScript(t, "nomad alloc checks "+service.AllocID+" | grep -q 'Status *= *success'")
	}
}

// testDoctor shows that the least rights leave the running operator's checks with no finding.
func (s *secureSite) testDoctor(t *testing.T) {
	for _, node := range s.Nodes {
		require.Contains(t, shellOn(t, node.Host, "netreap doctor"), "running operator")
		shellOn(t, node.Host, "netreap status; netreap policy status")
	}
}

// testSplitRoles takes the leader's rights from the clients, and gives its work to the second job.
func (s *secureSite) testSplitRoles(t *testing.T) {
	for _, node := range s.Nodes {
		s.etcd.installUser(t, node.Host, "netreap-cluster", "/etc/netreap")
	}
	holdVerdicts(t, s.exampleVerdicts()[:3], func() {
		s.admin(t, `nomad acl policy apply -namespace default -job netreap-cluster netreap-cluster acl/nomad.hcl
nomad job run -detach -var 'args=["--nomad-variables", "--gc-interval=1s", "--gc-grace=2s"]' netreap-cluster.nomad.hcl
nomad job run -var 'args=["--role=node", "--nomad-variables"]' -var token_ttl=20s netreap.nomad.hcl`)
		s.etcd.grant(t, "node")
	})
}

func (s *secureSite) testRefusals(t *testing.T) {
	cluster, node := keys.Cluster("default"), s.Nodes[0]
	for user, refused := range map[string][]string{
		"/etc/cilium":  {keys.Policies + "/mine", keys.SinglePolicy, cluster.Mirror() + "default/mine", cluster.Election() + "/mine", cluster.Confirmations() + "mine"},
		"/etc/netreap": {keys.Policies + "/mine", "cilium/state/ip/v1/default/mine"},
	} {
		for _, key := range refused {
			_, err := node.Run(t.Context(), "sh", "-c", s.etcd.as(user)+"etcdctl put "+key+" []")
			require.ErrorContains(t, err, "permission denied", "%s writing %s", user, key)
		}
	}
	for _, token := range s.operatorTokens(t) {
		_, _, err := s.Nomad.Jobs().Deregister("shop", false, &nomad.WriteOptions{AuthToken: token})
		require.ErrorContains(t, err, "403")
	}
	_, err := s.Hub.Run(t.Context(), "env", "NOMAD_ADDR="+nomadTLS, "NOMAD_CACERT=/etc/nomad/ca.pem", "nomad", "node", "status")
	require.ErrorContains(t, err, "certificate", "Nomad must refuse a client with no certificate")
}

// testHousekeeping shows that the rights are enough to remove a dead node and an unused identity.
func (s *secureSite) testHousekeeping(t *testing.T) {
	registration, identity := keys.Cluster("default").Nodes()+"gone", identityKeys+"64000"
	s.admin(t, fmt.Sprintf(`etcdctl get --print-value-only %snode1 | sed -E 's/[0-9a-f]{8}-/00000000-/' | etcdctl put %s
etcdctl put %s 'netreap:nomad.job_id=gone;'`, keys.Cluster("default").Nodes(), registration, identity))
	s.awaitScript(t, fmt.Sprintf(`left=$(etcdctl get %s; etcdctl get %s); echo "$left"; test -z "$left"`, registration, identity))
}

func (s *secureSite) testVariables(t *testing.T) {
	installFile(t, s.Hub, "/etc/author/open.json", ruleList(allowRule("shop", "customer", 9000)))
	requireVerdicts(t, blocked(s.stranger, s.shop, 9000))
	s.admin(t, "netreap policy apply --policy-store nomad"+asAuthor+"/etc/author/open.json")
	awaitVerdicts(t, passes(s.stranger, s.shop, 9000))

	// The nodes learn that the deletion was meant, which exempts it from the limit on removals.
	s.admin(t, "netreap policy delete --policy-store nomad"+asAuthor+"open")
	awaitVerdicts(t, blocked(s.stranger, s.shop, 9000))
	require.Contains(t, s.shop.Node.OperatorLog(), "by_netreap_policy=true")
}

// operatorTokens are the workload identities of the system job's running allocations, by allocation.
func (s *secureSite) operatorTokens(t *testing.T) map[string]string {
	t.Helper()
	stubs, _, err := s.Nomad.Jobs().Allocations(lab.OperatorJob, false, nil)
	require.NoError(t, err)
	tokens := map[string]string{}
	for _, stub := range stubs {
		for _, node := range s.Nodes {
			if stub.NodeName == node.Name && stub.ClientStatus == nomad.AllocClientStatusRunning {
				require.Zero(t, stub.TaskStates["netreap"].Restarts)
				token, err := os.ReadFile(node.Path("/var/lib/nomad/alloc/" + stub.ID + "/netreap/secrets/nomad_netreap.jwt"))
				require.NoError(t, err)
				tokens[stub.ID] = string(token)
			}
		}
	}
	require.Len(t, tokens, len(s.Nodes))
	return tokens
}

// testRenewal labels a new job once Nomad refuses the tokens that the operators started with.
func (s *secureSite) testRenewal(t *testing.T, first map[string]string) {
	for _, token := range first {
		awaitThat(t, "the end of the first token", func() error {
			if _, _, err := s.Nomad.Nodes().List(&nomad.QueryOptions{AuthToken: token}); err == nil {
				return errors.New("it still works")
			}
			return nil
		})
	}
	allocs, err := s.RunJob(t.Context(), lab.Job{ID: "late", Groups: []lab.Group{{Name: "a", Node: s.Nodes[0]}, {Name: "b", Node: s.Nodes[1]}}})
	require.NoError(t, err)
	awaitVerdicts(t, passes(allocs[0], allocs[1], portA), passes(allocs[1], allocs[0], portA))
	for alloc, token := range s.operatorTokens(t) {
		require.Contains(t, first, alloc)
		require.False(t, first[alloc] == token, "the token was not renewed")
		_, _, err := s.Nomad.Nodes().List(&nomad.QueryOptions{AuthToken: token})
		require.NoError(t, err)
	}
}
