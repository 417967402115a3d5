//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/test/lab"
)

// policyHome is where a site keeps its policies.
type policyHome int

const (
	inEtcd policyHome = iota
	inConsul
	inVariables
)

// site is a lab with the operator and, after startSite, a few jobs that run throughout: its cast.
// put and remove write policies through the stores' plain clients, never through netreap.
type site struct {
	*lab.Lab
	home policyHome
	// args are the operator's.
	args []string
	// consulPolicyID is the ACL policy of the operator's Consul token.
	consulPolicyID string

	// web, on the second node, is what policies protect from friend and stranger, on the first.
	web, friend, stranger lab.Alloc
	// canaries, one a node, show how far that node has got: see sync.
	canaries   []lab.Alloc
	canaryPort uint16
	// written holds the policies that the current step has put.
	written map[string]bool
}

func startSite(t *testing.T, opts lab.Options, home policyHome, args ...string) *site {
	t.Helper()
	s := &site{Lab: lab.Start(t, opts), home: home, args: args, canaryPort: 20000, written: map[string]bool{}}
	if home == inConsul {
		s.useConsulToken(t)
	}
	require.NoError(t, s.RunOperator(t.Context(), args...))
	for _, job := range s.cast() {
		require.NoError(t, s.Submit(t.Context(), s.Spec(job)))
	}
	s.findCast(t)
	s.sync(t)
	s.awaitOpen(t)
	return s
}

func (s *site) cast() []lab.Job {
	near, far := s.Nodes[0], s.Nodes[1]
	return []lab.Job{
		{ID: "web", Node: far},
		{ID: "friend", Node: near, Meta: map[string]string{"tier": "gold"}},
		{ID: "stranger", Node: near},
		{ID: "canary", Groups: []lab.Group{{Name: "near", Node: near}, {Name: "far", Node: far}}},
	}
}

// findCast learns the cast's addresses, which a reboot changes.
func (s *site) findCast(t *testing.T) {
	t.Helper()
	all, err := s.Allocs(t.Context(), s.cast()...)
	require.NoError(t, err)
	s.web, s.friend, s.stranger, s.canaries = all[0], all[1], all[2], all[3:]
}

// step runs a subtest, and then empties the policies that it put.
func (s *site) step(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, test)
	if len(s.written) == 0 {
		return
	}
	for name := range s.written {
		s.put(t, name, "[]")
	}
	clear(s.written)
	s.sync(t)
	s.awaitOpen(t)
}

// run starts a job, and stops it when the test ends.
func (s *site) run(t *testing.T, job lab.Job) []lab.Alloc {
	t.Helper()
	return s.runSpec(t, job, func(*nomad.TaskGroup) {})
}

// put stores a policy, which step empties afterwards.
func (s *site) put(t *testing.T, name, value string) {
	t.Helper()
	s.written[name] = true
	s.putKey(t, keys.Folder(keys.Policies)+name, value)
}

func (s *site) putKey(t *testing.T, key, value string) {
	t.Helper()
	switch s.home {
	case inEtcd:
		_, err := s.Etcd.Put(t.Context(), key, value)
		require.NoError(t, err)
	case inConsul:
		s.consulOp(t, &consul.KVTxnOp{Verb: consul.KVSet, Key: key, Value: []byte(value)})
	case inVariables:
		s.putVariable(t, nomad.DefaultNamespace, key, value)
	}
}

func (s *site) putVariable(t *testing.T, namespace, path, value string) {
	t.Helper()
	variable := &nomad.Variable{Namespace: namespace, Path: path, Items: nomad.VariableItems{keys.VariableItem: value}}
	_, _, err := s.Nomad.Variables().Create(variable, &nomad.WriteOptions{Namespace: namespace})
	require.NoError(t, err)
}

// consulOp uses a transaction, which takes keys that a URL cannot hold.
func (s *site) consulOp(t *testing.T, op *consul.KVTxnOp) {
	t.Helper()
	ok, response, _, err := s.Consul.Txn().Txn(consul.TxnOps{{KV: op}}, nil)
	require.NoError(t, err)
	require.True(t, ok, "%+v", response.Errors)
}

func (s *site) remove(t *testing.T, name string) {
	t.Helper()
	delete(s.written, name)
	key := keys.Folder(keys.Policies) + name
	switch s.home {
	case inEtcd:
		_, err := s.Etcd.Delete(t.Context(), key)
		require.NoError(t, err)
	case inConsul:
		s.consulOp(t, &consul.KVTxnOp{Verb: consul.KVDelete, Key: key})
	case inVariables:
		_, err := s.Nomad.Variables().Delete(key, nil)
		require.NoError(t, err)
	}
}

// nextCanary is a rule that opens a new port on the canaries, and no other.
func (s *site) nextCanary() string {
	s.canaryPort++
	return fmt.Sprintf(`{"endpointSelector": %s, "ingress": [{%s}]}`, jobSelector("canary"), toPort(s.canaryPort))
}

func (s *site) awaitCanaries(t *testing.T) {
	t.Helper()
	var want []lab.Expectation
	for _, canary := range s.canaries {
		want = append(want, passes(s.Hub, canary, s.canaryPort), blocked(s.Hub, canary, s.canaryPort-1))
	}
	awaitVerdicts(t, want...)
}

// sync waits until both nodes enforce a write that is later than all others so far.
func (s *site) sync(t *testing.T) {
	t.Helper()
	s.putKey(t, keys.Folder(keys.Policies)+"canary", ruleList(s.nextCanary()))
	s.awaitCanaries(t)
}

// awaitOpen waits until no policy protects web.
func (s *site) awaitOpen(t *testing.T) {
	t.Helper()
	awaitVerdicts(t, passes(s.friend, s.web, portA), passes(s.stranger, s.web, portA), passes(s.stranger, s.web, portB))
}

// onlyFriend is what allowRule("web", "friend", port) leads to.
func (s *site) onlyFriend(port uint16) []lab.Expectation {
	return []lab.Expectation{passes(s.friend, s.web, port), blocked(s.stranger, s.web, port)}
}
