//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/transport"
)

// EtcdData is where the hub has the kvstore's data.
func (l *Lab) EtcdData() string {
	if l.opts.Server {
		return filepath.Join(l.serverDir(), "etcd")
	}
	return "/var/lib/etcd"
}

func (l *Lab) serverDir() string { return filepath.Join(l.Hub.Dir, "server") }

// startServer is startEtcd for Options.Server.
func (l *Lab) startServer(ctx context.Context) error {
	dir := l.serverDir()
	binary, err := l.Binary()
	if err == nil {
		_, err = l.Hub.Netreap(ctx, "server", "init", "--dir", dir, "--address", HubIP, "--cluster-name", l.opts.ClusterName, "--certificate-lifetime=2m")
	}
	if err != nil {
		return err
	}
	config, err := transport.TLSInfo{CertFile: dir + "/root.pem", KeyFile: dir + "/root-key.pem", TrustedCAFile: dir + "/ca.pem"}.ClientConfig()
	if err == nil {
		err = l.connectEtcd("https://"+HubIP+":2379", config)
	}
	if err != nil {
		return err
	}
	l.EtcdServer = l.Hub.daemon("netreap-server", func(context.Context) error { return l.Hub.Probe(l.Hub.Port(2382)) }, binary, "server", "run", "--dir", dir)
	return l.EtcdServer.Start(ctx)
}

// etcdConfigFile is the etcd.config option of the node's agent.
func (n *Node) etcdConfigFile() string {
	if n.lab.opts.Server {
		return filepath.Join(n.Dir, "client", "etcd.yaml")
	}
	return n.lab.EtcdConfigFile()
}

// joinServer gives the node a certificate of its own, and keeps that renewed.
func (n *Node) joinServer(ctx context.Context) error {
	dir := filepath.Dir(n.etcdConfigFile())
	line, err := n.lab.Hub.Netreap(ctx, "server", "token", "create", "client", "--dir", n.lab.serverDir())
	if err == nil {
		_, err = n.Netreap(ctx, append(strings.Fields(line)[1:], "--dir", dir)...)
	}
	if err == nil {
		_, err = n.SpawnNetreap("netreap-renew", "renew", "--follow", "--dir", dir)
	}
	return err
}

// NewMachine adds a host that has systemd and nothing else, and is none of Nodes. Its number, from 1, gives its name and address.
func (l *Lab) NewMachine(ctx context.Context, number byte) (*Node, error) {
	name, addr := fmt.Sprint("machine", number), hubAddr.As4()
	addr[3] = 100 + number
	n := &Node{Host: &Host{Name: name, Addr: netip.AddrFrom4(addr), Dir: filepath.Join(l.Dir, name), lab: l}, onlySystemd: true}
	n.Agent, n.NomadClient = n.daemon("no-agent", nil), n.daemon("no-nomad", nil)
	return n, n.PowerOn(ctx)
}

// usualUnitDir lets `netreap server` and `netreap join` install units where they do on any host.
const usualUnitDir = "mkdir -p " + unitDir + " /etc/nomad.d; test -L /etc/systemd/system || { rm -rf /etc/systemd/system; ln -s lab /etc/systemd/system; }"

// nameAgentImage gives an image the name in the shipped agent.env, as if it had been pulled. The image has no Envoy,
// so it also gets the variables that tell the agent not to start one.
func (n *Node) nameAgentImage(image, shippedEnv string) error {
	name := regexp.MustCompile(`(?m)^AGENT_IMAGE=(.*)`).FindStringSubmatch(shippedEnv)
	if name == nil {
		return errors.New("the shipped agent.env names no image")
	}
	return n.shell(context.Background(), `docker create --name pulled --env CILIUM_EXTERNAL_ENVOY_PROXY=true --env CILIUM_DISABLE_ENVOY_VERSION_CHECK=true %s
docker commit pulled %s; docker rm pulled`, image, name[1])
}
