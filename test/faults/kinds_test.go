//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"
	nomad "github.com/hashicorp/nomad/api"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/lab"
)

// The kinds that the rest of the suite must know of.
const (
	rollingRestart = "nomad-servers-rolled"
	restored       = "etcd-restored"
	wiped          = "prefix-wiped"
)

// kind is a way to break the cluster.
type kind struct {
	name string
	// inject returns once the fault is over. An error is the suite's own failure.
	inject func(injection, context.Context) error
	// claims name what it must have to itself. NODE stands for the step's node.
	claims              []string
	onNode, needsConsul bool
}

// injection is a step on a cluster.
type injection struct {
	*cluster
	step
	target *lab.Node
}

func allKinds(policyStore lab.Store) []kind {
	onNode := func(name string, inject func(injection, context.Context) error, claims ...string) kind {
		return kind{name: name, inject: inject, claims: claims, onNode: true}
	}
	onHub := func(name string, inject func(injection, context.Context) error, claims ...string) kind {
		return kind{name: name, inject: inject, claims: claims}
	}
	withConsul := func(k kind) kind { k.needsConsul = true; return k }
	const drop, reject = "DROP", "REJECT --reject-with tcp-reset"
	nomadPorts := []uint16{lab.NomadRPCPort, nomadServerPort(1, lab.NomadRPCPort), nomadServerPort(2, lab.NomadRPCPort)}
	return []kind{
		onNode("operator-killed", injection.killOperator, "operator NODE"),
		onNode("operator-killed-writing", injection.killOperatorWriting, "operator NODE"),
		onNode("bad-policy-store-down", injection.restartOnBadPolicy, "operator NODE", string(policyStore), "content"),

		onNode("agent-restarted", injection.restartAgent),
		// Never by SIGKILL, after which Nomad itself fails every allocation whose network it had not saved yet.
		onNode("nomad-client-restarted", func(i injection, ctx context.Context) error { return i.target.NomadClient.Restart(ctx) }),
		onHub("etcd-restarted", func(i injection, ctx context.Context) error { return i.restart(ctx, i.EtcdServer) }, "etcd"),
		withConsul(onHub("consul-restarted", func(i injection, ctx context.Context) error { return i.restart(ctx, i.ConsulServer) }, "consul")),
		onHub(rollingRestart, injection.rollNomadServers),

		onNode("etcd-refusing", partition(reject, lab.EtcdPort)),
		onNode("etcd-silent", partition(drop, lab.EtcdPort)),
		withConsul(onNode("consul-refusing", partition(reject, lab.ConsulPort))),
		withConsul(onNode("consul-silent", partition(drop, lab.ConsulPort))),
		onNode("nomad-refusing", partition(reject, nomadPorts...)),
		onNode("nomad-silent", partition(drop, nomadPorts...)),
		onNode("agent-refusing", insteadOfAgent((*agentProxy).hangUp), "proxy NODE"),
		onNode("agent-silent", insteadOfAgent((*agentProxy).stall), "proxy NODE"),

		onNode("etcd-compacted", injection.compact, "etcd"),
		onHub(restored, injection.restore, "etcd", "content"),
		onHub(wiped, injection.wipe, "content"),
		onHub("token-revoked", injection.revoke),

		onNode("directory-full", onDirectory("cat /dev/zero >%[1]s/.filler || test -s %[1]s/.filler", "rm %s/.filler"), "directory NODE"),
		onNode("directory-read-only", onDirectory("mount -o remount,ro %s", "mount -o remount,rw %s"), "directory NODE"),
		onNode("agent-429", insteadOfAgent(answer(http.StatusTooManyRequests)), "proxy NODE"),
		onNode("agent-500", insteadOfAgent(answer(http.StatusInternalServerError)), "proxy NODE"),
		onHub("policy-burst", injection.burst, "content"),
	}
}

// insist outlasts the other faults of the round.
func (i injection) insist(ctx context.Context, do func() error) error {
	return lab.Await(ctx, i.String(), do)
}

func (i injection) shell(ctx context.Context, host *lab.Host, format string, args ...any) error {
	return i.insist(ctx, func() error {
		_, err := host.Run(ctx, "sh", "-ec", fmt.Sprintf(format, args...))
		return err
	})
}

func (i injection) end(d *lab.Daemon) error {
	if i.abrupt {
		return d.Kill()
	}
	return d.Stop()
}

func (i injection) restart(ctx context.Context, d *lab.Daemon) error {
	if err := i.end(d); err != nil {
		return err
	}
	return d.Start(ctx)
}

func (i injection) restartAgent(ctx context.Context) error {
	i.ruleless[i.target].Store(i.setup.agent == lab.Cilium115)
	if err := i.restart(ctx, i.target.Agent); err != nil {
		i.result.breach(agentLives, "it does not start again: %v", err)
	}
	return nil
}

func (i injection) rollNomadServers(ctx context.Context) error {
	for n, server := range i.nomadServers {
		own, err := nomad.NewClient(&nomad.Config{
			Address: fmt.Sprintf("http://%s", i.Hub.Port(nomadServerPort(n, lab.NomadPort))), HttpClient: i.HTTPClient(), SecretID: i.NomadToken,
		})
		if err := errors.Join(err, i.restart(ctx, server)); err != nil {
			return err
		}
		if err := i.insist(ctx, func() error { _, _, err := own.Nodes().List(nil); return err }); err != nil {
			return err
		}
	}
	return nil
}

func (i injection) operatorPid(ctx context.Context) (pid int, err error) {
	err = i.insist(ctx, func() error { pid, err = i.target.OperatorPid(); return err })
	return pid, err
}

func (i injection) killOperator(ctx context.Context) error {
	pid, err := i.operatorPid(ctx)
	if err != nil {
		return err
	}
	return syscall.Kill(pid, syscall.SIGKILL)
}

// killOperatorWriting fires as the operator creates a policy file's replacement.
func (i injection) killOperatorWriting(ctx context.Context) error {
	pid, err := i.operatorPid(ctx)
	if err != nil {
		return err
	}
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	defer func() { _ = watcher.Close() }()
	if err := watcher.Add(i.target.Path(lab.PolicyDir)); err != nil {
		return err
	}
	for late := time.After(lab.Patience); ; {
		select {
		case event := <-watcher.Events:
			if event.Has(fsnotify.Create) && strings.HasSuffix(event.Name, ".tmp") {
				return syscall.Kill(pid, syscall.SIGKILL)
			}
		case <-late:
			return errors.New("the operator writes no policy file")
		}
	}
}

func (i injection) restartOnBadPolicy(ctx context.Context) error {
	server := i.EtcdServer
	if i.setup.policies == lab.Consul {
		server = i.ConsulServer
	}
	setBad := func(bad bool) error {
		return i.insist(ctx, func() error { return i.policies.change(ctx, func() { i.policies.bad = bad }) })
	}
	if err := setBad(true); err != nil {
		return err
	}
	sleep(ctx, i.delay)
	old, err := i.operatorPid(ctx)
	if err := errors.Join(err, server.Kill(), i.killOperator(ctx)); err != nil {
		return err
	}
	// Nomad may need its servers, which another fault may hold, to start the task again.
	err = i.insist(ctx, func() error {
		if pid, err := i.target.OperatorPid(); pid != old {
			return err
		}
		return errors.New("the killed operator is still there")
	})
	sleep(ctx, i.length)
	refusals := func() int { return strings.Count(i.target.OperatorLog(), "Policy refused") }
	before := refusals()
	if err := errors.Join(err, server.Start(ctx)); err != nil {
		return err
	}
	err = i.insist(ctx, func() error {
		if refusals() == before {
			return errors.New("the new operator reports no bad policy")
		}
		return nil
	})
	if err != nil {
		i.result.breach(converges, "%v", err)
	}
	return setBad(false)
}

// cut parts the node, and so its agent and Nomad client too, from ports of the hub while during runs.
func (i injection) cut(ctx context.Context, verdict string, ports []uint16, during func() error) error {
	rules := func(action string) (script string) {
		for _, port := range ports {
			script += fmt.Sprintf("iptables -w %s INPUT -s %s -p tcp --dport %d -j %s\n", action, i.target.Addr, port, verdict)
		}
		return script
	}
	if err := i.shell(ctx, i.Hub, "%s", rules("-I")); err != nil {
		return err
	}
	return errors.Join(during(), i.shell(ctx, i.Hub, "%s", rules("-D")))
}

func partition(verdict string, ports ...uint16) func(injection, context.Context) error {
	return func(i injection, ctx context.Context) error {
		return i.cut(ctx, verdict, ports, func() error { sleep(ctx, i.length); return nil })
	}
}

// insteadOfAgent lasts until the operator has met it.
func insteadOfAgent(handler func(*agentProxy, http.ResponseWriter, *http.Request)) func(injection, context.Context) error {
	return func(i injection, ctx context.Context) error {
		var met atomic.Bool
		proxy := i.proxies[i.target]
		proxy.instead.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { met.Store(true); handler(proxy, w, r) })))
		defer proxy.instead.Store(nil)
		sleep(ctx, i.length)
		return i.insist(ctx, func() error {
			if !met.Load() {
				return errors.New("the operator asks the agent nothing")
			}
			return nil
		})
	}
}

func onDirectory(do, undo string) func(injection, context.Context) error {
	return func(i injection, ctx context.Context) error {
		if err := i.shell(ctx, i.target.Host, do, lab.PolicyDir); err != nil {
			return err
		}
		sleep(ctx, i.length)
		return i.shell(ctx, i.target.Host, undo, lab.PolicyDir)
	}
}

// advance writes to etcd, at least once, until its revision is above past.
func (i injection) advance(ctx context.Context, past int64) (revision int64, err error) {
	for revision <= past && err == nil {
		var response *clientv3.PutResponse
		if response, err = i.Etcd.Put(ctx, "faults/clock", ""); err == nil {
			revision = response.Header.Revision
		}
	}
	return revision, err
}

// compact takes away the history that a node missed, while its connections were broken.
func (i injection) compact(ctx context.Context) error {
	return i.cut(ctx, "REJECT --reject-with tcp-reset", []uint16{lab.EtcdPort}, func() error {
		sleep(ctx, i.length)
		revision, err := i.advance(ctx, 0)
		if err == nil {
			_, err = i.Etcd.Compact(ctx, revision, clientv3.WithCompactPhysical())
		}
		return err
	})
}

// restore takes etcd back to a copy of its data, and so to a lower revision than its watchers have seen.
func (i injection) restore(ctx context.Context) error {
	err := errors.Join(i.EtcdServer.Pause(), i.shell(ctx, i.Hub, "rm -rf %[1]s.old; cp -a --sparse=always %[1]s %[1]s.old", "/var/lib/etcd"), i.EtcdServer.Resume())
	if err != nil {
		return err
	}
	sleep(ctx, i.length)
	head, err := i.advance(ctx, 0)
	if err == nil {
		head, err = i.advance(ctx, head+100)
	}
	err = errors.Join(err, i.EtcdServer.Kill(), i.shell(ctx, i.Hub, "rm -r %[1]s; mv %[1]s.old %[1]s", "/var/lib/etcd"), i.EtcdServer.Start(ctx))
	if err != nil {
		return err
	}
	sleep(ctx, i.length)
	// Cilium's own watches see nothing until the revision is back where it was.
	_, err = i.advance(ctx, head+50)
	return err
}

func (i injection) wipe(ctx context.Context) error {
	p := i.policies
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := i.insist(ctx, func() error { return p.write(ctx, nil) }); err != nil {
		return err
	}
	sleep(ctx, i.length)
	return i.insist(ctx, func() error { return p.write(ctx, p.wanted()) })
}

// revoke takes away the operator's rights in Nomad, and deletes its Consul token.
func (i injection) revoke(ctx context.Context) error {
	err := i.insist(ctx, func() error {
		_, err := i.Nomad.ACLPolicies().Delete(lab.OperatorJob, nil)
		if err == nil && i.Consul != nil {
			_, err = i.Consul.ACL().TokenDelete(consulAccessor, nil)
		}
		return err
	})
	if err != nil {
		return err
	}
	sleep(ctx, i.length)
	return i.insist(ctx, i.grantRights)
}

// burst creates and deletes a policy 1,000 times. A delete follows half a
// millisecond behind its put, and does not wait for the answer.
func (i injection) burst(ctx context.Context) error {
	const writers, each = 20, 50
	value := []byte(allow(job("web"), job("friend"), burstPort))
	var all errgroup.Group
	for writer := range writers {
		key := fmt.Sprint(prefix, "burst-", writer%4)
		once := func() error {
			put := make(chan error)
			go func() { put <- i.policies.store.commit(ctx, store.Op{Key: key, Value: value}) }()
			time.Sleep(500 * time.Microsecond)
			return errors.Join(i.policies.store.commit(ctx, store.Op{Key: key, Delete: true}), <-put)
		}
		all.Go(func() (err error) {
			for n := 0; n < each && err == nil; n++ {
				err = i.insist(ctx, once)
			}
			return err
		})
	}
	return all.Wait()
}
