//go:build e2e

package e2e

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/test/certs"
	"github.com/netreap/netreap/test/lab"
	"github.com/netreap/netreap/test/tools"
)

// This file does on the lab's hosts what docs/own-etcd.md tells a user to do.

// unitCommand is a shipped unit as a shell command. For a node without Docker,
// the container's program runs on the host, with the container's environment.
func unitCommand(t *testing.T, unit string) []string {
	t.Helper()
	script := []string{"set -a"}
	for line := range strings.Lines(strings.NewReplacer("\\\n", " ", "$$", "$").Replace(shippedFile(t, "nomad/systemd/"+unit))) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		container := regexp.MustCompile(`docker run .*--env-file (\S+) .*\$\{AGENT_IMAGE\} (.*)`).FindStringSubmatch(value)
		switch {
		case key == "EnvironmentFile":
			script = append(script, ". "+value)
		case key == "RuntimeDirectory":
			script = append(script, "mkdir -p /run/"+value)
		case key == "ExecStartPre" && !strings.Contains(value, "/usr/bin/docker"):
			script = append(script, value)
		case key == "ExecStart" && container != nil:
			script = append(script, ". "+container[1], "exec "+container[2])
		case key == "ExecStart":
			script = append(script, "exec "+value)
		}
	}
	return []string{"sh", "-ec", strings.Join(script, "\n")}
}

// installCertificate writes stem.pem, stem-key.pem and, beside them, ca.pem.
func installCertificate(t *testing.T, ca *certs.Authority, host *lab.Host, name, stem string) {
	t.Helper()
	cert, key := ca.Issue(t, name, host.Addr)
	installFile(t, host, stem+".pem", cert)
	installFile(t, host, stem+"-key.pem", key)
	installFile(t, host, filepath.Dir(stem)+"/ca.pem", ca.PEM)
}

// shippedEtcd is etcd as the shipped unit runs it, with the shipped roles.
type shippedEtcd struct {
	ca        *certs.Authority
	hub       *lab.Host
	endpoints []string
}

// asAuthor are the flags of a person's or CI's commands on the hub.
const asAuthor = " --kvstore etcd --kvstore-opts etcd.config=/etc/author/etcd.yaml "

// startShippedEtcd runs a member on each host, of which the first is the hub.
func startShippedEtcd(t *testing.T, l *lab.Lab, hosts ...*lab.Host) *shippedEtcd {
	t.Helper()
	for _, name := range []string{"etcd", "etcdctl"} {
		path, err := tools.Find(name)
		require.NoError(t, err)
		shellOn(t, l.Hub, fmt.Sprintf("ln -sf %q %q", path, filepath.Join(l.Dir, "bin", name)))
	}
	e := &shippedEtcd{ca: certs.NewAuthority(t, "etcd"), hub: l.Hub}
	var members []string
	for _, host := range hosts {
		members = append(members, fmt.Sprintf("%s=https://%s:2380", host.Name, host.Addr))
		e.endpoints = append(e.endpoints, fmt.Sprintf("https://%s:2379", host.Addr))
	}
	for _, host := range hosts {
		installCertificate(t, e.ca, host, "etcd-member", "/etc/cilium-etcd/member")
		installFile(t, host, "/etc/cilium-etcd/member.env", shippedFile(t, "nomad/systemd/member.env")+
			fmt.Sprintf("NAME=%s\nADDRESS=%s\nMEMBERS=%s\n", host.Name, host.Addr, strings.Join(members, ",")))
		_, err := host.Spawn("cilium-etcd", unitCommand(t, "cilium-etcd.service")...)
		require.NoError(t, err)
	}
	e.installUser(t, l.Hub, "root", "/etc/root")
	e.installUser(t, l.Hub, "netreap-author", "/etc/author")
	awaitThat(t, "etcd", func() error {
		_, err := l.Hub.Run(t.Context(), "sh", "-ec", e.as("/etc/root")+"etcdctl endpoint health")
		return err
	})
	e.grant(t, "all")
	return e
}

func (e *shippedEtcd) grant(t *testing.T, clients string) {
	t.Helper()
	shellOn(t, e.hub, e.as("/etc/root")+checkoutPath(t, "nomad/acl/etcd.sh")+" default "+clients)
}

// as starts a script in which etcdctl is the user whose files are in dir.
func (e *shippedEtcd) as(dir string) string {
	return fmt.Sprintf("export ETCDCTL_ENDPOINTS=%s ETCDCTL_CACERT=%[2]s/ca.pem ETCDCTL_CERT=%[2]s/client.pem ETCDCTL_KEY=%[2]s/client-key.pem\n",
		strings.Join(e.endpoints, ","), dir)
}

func (e *shippedEtcd) installUser(t *testing.T, host *lab.Host, user, dir string) {
	t.Helper()
	installCertificate(t, e.ca, host, user, dir+"/client")
	text := regexp.MustCompile(`(?s)endpoints:.*:2379`).ReplaceAllString(shippedFile(t, "nomad/systemd/etcd.yaml"), "endpoints: ["+strings.Join(e.endpoints, ", ")+"]")
	installFile(t, host, dir+"/etcd.yaml", strings.ReplaceAll(text, "/etc/cilium", dir))
}

// useShippedAgent makes the node's next agent Cilium 1.20, started by the shipped unit.
func (e *shippedEtcd) useShippedAgent(t *testing.T, node *lab.Node) {
	t.Helper()
	e.installUser(t, node.Host, "netreap-node", "/etc/cilium")
	installFile(t, node.Host, "/etc/cilium/agent.env", shippedFile(t, "nomad/systemd/agent.env")+
		`AGENT_FLAGS="--external-envoy-proxy --disable-envoy-version-check --lib-dir=`+node.Dir+`/cilium/lib"`)
	require.NoError(t, node.UseAgent(lab.Cilium120))
	node.Agent.Args = unitCommand(t, "cilium-agent.service")
}
