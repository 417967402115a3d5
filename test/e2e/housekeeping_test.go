//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/cilium/cilium/pkg/kvstore"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/test/lab"
)

func TestHousekeeping(t *testing.T) {
	for _, c := range []struct {
		name  string
		agent lab.Version
		store lab.Store
		home  policyHome
	}{{"1.20-etcd", lab.Cilium120, lab.Etcd, inEtcd}, {"1.15-consul", lab.Cilium115, lab.Consul, inConsul}} {
		t.Run(c.name, func(t *testing.T) {
			l := lab.Start(t, lab.Options{Nodes: 3, Agent: c.agent, KVStore: c.store, ClusterName: "prod", NomadACL: true, CNIConfig: lab.PlainCNI})
			e := &estate{site: &site{Lab: l, home: c.home, written: map[string]bool{}}, nomadIDs: map[*lab.Node]string{}}
			for _, node := range l.Nodes {
				var err error
				e.nomadIDs[node], err = node.NomadID()
				require.NoError(t, err)
			}
			e.operate(t, l.Nodes, lab.NomadURL, l.NomadToken)
			start := func(job lab.Job) lab.Alloc {
				allocs, err := l.RunJob(t.Context(), job)
				require.NoError(t, err)
				return allocs[0]
			}
			e.web = start(lab.Job{ID: "web", Namespace: "hidden", Node: l.Nodes[0], Meta: map[string]string{"url": "https://a/../b"}})
			e.friend, e.stranger = start(lab.Job{ID: "friend", Node: l.Nodes[0]}), start(lab.Job{ID: "stranger", Node: l.Nodes[0]})
			doomed := start(lab.Job{ID: "doomed", Node: l.Nodes[1]})
			awaitVerdicts(t, passes(doomed, e.web, portA))
			e.put(t, "web", ruleList(allowRule("web", "friend", portA)))
			awaitVerdicts(t, e.onlyFriend(portA)...)

			t.Run("removals", func(t *testing.T) { e.testRemovals(t, doomed) })
			t.Run("wipe", e.testWipe)
			t.Run("frozen-leader", e.testFrozenLeader)
		})
	}
}

// orphan leaves an endpoint behind: its client is killed, and comes back having forgotten it.
func (e *estate) orphan(t *testing.T, alloc lab.Alloc) {
	require.NoError(t, alloc.Node.NomadClient.Kill())
	require.NoError(t, e.StopJob(t.Context(), lab.Job{ID: alloc.Job}))
	require.NoError(t, os.Remove(alloc.Node.Path("/var/lib/nomad/client/state.db")))
	require.NoError(t, alloc.Node.NomadClient.Start(t.Context()))
	awaitThat(t, "the allocation's end", func() error {
		now, _, err := e.Nomad.Allocations().Info(alloc.ID, nil)
		if err == nil && !now.ClientTerminalStatus() {
			return errors.New(now.ClientStatus)
		}
		return err
	})
}

func (e *estate) testRemovals(t *testing.T, doomed lab.Alloc) {
	running, purged, dead := e.Nodes[:2], e.Nodes[1], e.Nodes[2]
	endpoint, err := doomed.Endpoint(t.Context())
	require.NoError(t, err)
	doomedIdentity := fmt.Sprint(identityKeys, endpoint.Identity)
	e.stopOperators(t)
	e.orphan(t, doomed)
	require.NoError(t, purged.NomadClient.Pause())
	require.NoError(t, dead.PowerOff())
	for _, node := range []*lab.Node{purged, dead} {
		_, _, err := e.Nomad.Nodes().Purge(e.nomadIDs[node], nil)
		require.NoError(t, err)
	}
	// A host that was never Nomad's, and a dead node of a cluster with a longer name.
	e.putKey(t, nodeEntries+"prod/bare", `{"Name":"bare","Cluster":"prod"}`)
	e.putKey(t, nodeEntries+"prod-2/"+dead.Name, `{"Name":"`+dead.Name+`","Cluster":"prod-2"}`)
	e.putKey(t, keys.Cluster("prod-2").Nodes()+dead.Name, `{"nomadID":"`+e.nomadIDs[dead]+`"}`)
	nodes, identities := e.revisions(t, nodeEntries), e.revisions(t, identityKeys)
	require.Contains(t, identities, doomedIdentity)
	require.Contains(t, nodes, nodeEntries+"prod/"+dead.Name)

	requireNothingRemoved := func(t *testing.T) {
		// Long enough for two grace periods.
		holdVerdicts(t, e.onlyFriend(portA), func() { time.Sleep(4 * time.Second) })
		require.Equal(t, nodes, e.revisions(t, nodeEntries))
		require.Equal(t, identities, e.revisions(t, identityKeys))
		_, err := doomed.Endpoint(t.Context())
		require.NoError(t, err)
	}
	for _, fault := range []struct {
		name, evidence string
		nomad          func(*testing.T) (address, token string)
	}{
		{"down", "connection refused", func(*testing.T) (string, string) { return "http://" + lab.HubIP + ":1", "" }},
		{"slow", "deadline exceeded", func(t *testing.T) (string, string) {
			require.NoError(t, e.NomadServer.Pause())
			t.Cleanup(func() { require.NoError(t, e.NomadServer.Resume()) })
			return lab.NomadURL, e.NomadToken
		}},
		{"no-leader", "No cluster leader", func(t *testing.T) (string, string) { return e.otherNomad(t, 3), "" }},
		{"forbidden", "response code: 403", func(*testing.T) (string, string) { return lab.NomadURL, "00000000-0000-4000-8000-000000000000" }},
		{"empty", "lost its state", func(t *testing.T) (string, string) { return e.otherNomad(t, 1), "" }},
	} {
		t.Run(fault.name, func(t *testing.T) {
			address, token := fault.nomad(t)
			e.operate(t, running, address, token, briskSweeps...)
			for _, operator := range e.operators {
				awaitDaemonLog(t, operator, "module=housekeeping", "level=warning", fault.evidence)
			}
			requireNothingRemoved(t)
			e.stopOperators(t)
		})
	}

	filtered := e.token(t, "filtered", `node { policy = "read" }`+"\n"+`namespace "default" { capabilities = ["read-job"] }`)
	t.Run("dry-run", func(t *testing.T) {
		e.operate(t, running, lab.NomadURL, filtered, append([]string{"--gc-dry-run"}, briskSweeps...)...)
		awaitDaemonLog(t, e.operators[1], "Would remove", doomed.ID)
		awaitDaemonLog(t, e.operators[2], "Would remove", dead.Name)
		requireNothingRemoved(t)
	})

	e.operate(t, running, lab.NomadURL, filtered, briskSweeps...)
	awaitDaemonLog(t, e.operators[0], "cannot read an allocation", e.web.ID)
	awaitDaemonLog(t, e.operators[1], "Removed", "kind=endpoints", doomed.ID, "evidence=")
	_, err = doomed.Endpoint(t.Context())
	require.ErrorIs(t, err, lab.ErrNoEndpoint)
	e.awaitGone(t, doomedIdentity)
	e.awaitGone(t, keys.Cluster("prod").Ranges()+"claims/"+dead.Name)
	awaitThat(t, "the dead node to leave the list", func() error {
		list, err := running[0].Dbg(t.Context(), "node", "list")
		if err == nil && (strings.Contains(list, "prod/"+dead.Name) || !strings.Contains(list, "prod/"+purged.Name)) {
			return errors.New(list)
		}
		return err
	})

	delete(nodes, nodeEntries+"prod/"+dead.Name)
	delete(identities, doomedIdentity)
	require.Equal(t, nodes, e.revisions(t, nodeEntries))
	require.Equal(t, identities, e.revisions(t, identityKeys), "an identity in use was removed, even if an agent put it back")
	require.Len(t, e.revisions(t, keys.Cluster("prod-2").Nodes()), 1)
	require.Len(t, e.revisions(t, keys.Cluster("prod").Ranges()+"claims/"), 2, "the ranges in use are adopted")
	require.JSONEq(t, `{"capabilities":{"maxConnectedClusters":255}}`, agentsValue(t, e.Lab, kvstore.ClusterConfigPrefix+"/prod"))
	requireVerdicts(t, e.onlyFriend(portA)...)
}

func (e *estate) testWipe(t *testing.T) {
	e.operate(t, e.Nodes[:2], lab.NomadURL, e.NomadToken)
	for i := range 12 {
		e.put(t, fmt.Sprint("filler-", i), ruleList(allowRule("nobody", "friend", portA)))
	}
	e.put(t, "last", ruleList(allowRule("web", "stranger", portB)))
	want := append(e.onlyFriend(portA), passes(e.stranger, e.web, portB))
	awaitVerdicts(t, want...)

	holdVerdicts(t, want, func() {
		var err error
		if e.home == inConsul {
			_, err = e.Consul.KV().DeleteTree(keys.Policies, nil)
		} else {
			_, err = e.Etcd.Delete(t.Context(), keys.Policies, clientv3.WithPrefix())
		}
		require.NoError(t, err)
		awaitDaemonLog(t, e.operators[0], "netreap confirm", "count=14")
		time.Sleep(3 * time.Second)
	})
	out, err := e.Nodes[0].Netreap(t.Context(), "confirm")
	require.NoError(t, err, out)
	e.awaitOpen(t)
}

func (e *estate) testFrozenLeader(t *testing.T) {
	e.stopOperators(t)
	lock := identityLocks + "stale/1"
	e.putKey(t, lock, "")
	frozen := e.spawn(t, e.Hub, lab.NomadURL, e.NomadToken, "--gc-interval=100ms", "--gc-grace=8s")
	awaitDaemonLog(t, frozen, "is the leader")
	// It has seen the lock by now, and will find it overdue when it wakes.
	time.Sleep(time.Second)
	require.NoError(t, frozen.Pause())
	require.Contains(t, e.revisions(t, lock), lock)

	successor := e.spawn(t, e.Hub, lab.NomadURL, e.NomadToken, "--gc-dry-run", "--gc-interval=100ms", "--gc-grace=1s")
	awaitDaemonLog(t, successor, "Would remove", lock)
	before := []string{agentsValue(t, e.Lab, kvstore.HeartbeatPath), agentsValue(t, e.Lab, keys.Cluster("prod").LeaderReport())}
	require.NoError(t, frozen.Resume())
	awaitDaemonLog(t, frozen, "no longer the leader")
	time.Sleep(2 * time.Second)
	require.Contains(t, e.revisions(t, lock), lock)
	require.Equal(t, before, []string{agentsValue(t, e.Lab, kvstore.HeartbeatPath), agentsValue(t, e.Lab, keys.Cluster("prod").LeaderReport())})

	require.NoError(t, successor.Stop())
	e.awaitGone(t, lock)
}
