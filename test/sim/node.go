package sim

import (
	"errors"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/workload"
)

// Node is a simulated agent and Nomad client, for the real operator to run beside.
type Node struct {
	Agent *Agent
	Nomad *Nomad

	dir      string
	server   *httptest.Server
	operator *exec.Cmd
}

// NewNode starts a node whose agent is Cilium 1.minor, on that kvstore.
func NewNode(minor int, kvstore store.Settings) (*Node, error) {
	// A socket's path must be short, and a test's own directory is not.
	dir, err := os.MkdirTemp("", "netreap-sim")
	if err != nil {
		return nil, err
	}
	n := &Node{dir: dir, Nomad: &Nomad{}, Agent: &Agent{Dir: dir, Minor: minor, KVStore: kvstore, Cluster: "simulated"}}
	if minor > 15 {
		n.Agent.PolicyDir = n.PolicyDir()
	}
	n.server = httptest.NewServer(n.Nomad)
	return n, errors.Join(os.Mkdir(n.PolicyDir(), 0o700), n.Agent.Start())
}

// PolicyDir is the directory that the operator writes.
func (n *Node) PolicyDir() string { return filepath.Join(n.dir, "policies") }

// NomadURL is the address of the simulated Nomad.
func (n *Node) NomadURL() string { return n.server.URL }

// Run starts a job with one group, and returns its allocation's ID.
func (n *Node) Run(job string, meta map[string]string) (string, error) {
	id := n.Nomad.Place(workload.Job{ID: job, Namespace: "default", Meta: meta, TaskGroups: []workload.Group{{Name: "main"}}})
	return id, n.Agent.AddEndpoint(id)
}

// Command is netreap, to be run on this node.
func (n *Node) Command(binary string, args ...string) *exec.Cmd {
	cmd := exec.Command(binary, args...)
	cmd.Env = []string{
		"CILIUM_SOCK=" + n.Agent.Socket(), "NOMAD_ADDR=" + n.server.URL,
		"NETREAP_METRICS_ADDRESS=off", "NETREAP_API_ADDRESS=off",
		"NETREAP_POLICY_DIR=" + n.PolicyDir(), "NETREAP_CNI_SOCKET=" + filepath.Join(n.dir, "cni.sock"),
	}
	return cmd
}

// StartOperator starts netreap, with a new log.
func (n *Node) StartOperator(binary string, args ...string) error {
	log, err := os.Create(filepath.Join(n.dir, "operator.log"))
	if err != nil {
		return err
	}
	n.operator = n.Command(binary, args...)
	n.operator.Stderr = log
	return errors.Join(n.operator.Start(), log.Close())
}

// StopOperator sends SIGTERM, and returns how the operator ended.
func (n *Node) StopOperator() error {
	operator := n.operator
	if operator == nil {
		return nil
	}
	n.operator = nil
	return errors.Join(operator.Process.Signal(syscall.SIGTERM), operator.Wait())
}

// KillOperator sends SIGKILL.
func (n *Node) KillOperator() error {
	operator := n.operator
	n.operator = nil
	err := operator.Process.Kill()
	_ = operator.Wait() // It reports the signal.
	return err
}

// Log is what the operator has logged since its last start.
func (n *Node) Log() string {
	text, _ := os.ReadFile(filepath.Join(n.dir, "operator.log"))
	return string(text)
}

// Close ends everything, and removes the node's files.
func (n *Node) Close() error {
	err := n.StopOperator()
	n.Agent.Stop()
	n.server.Close()
	return errors.Join(err, os.RemoveAll(n.dir))
}
