//go:build faults

package faults

import (
	"context"
	"fmt"
	"net/http"

	"github.com/netreap/netreap/test/lab"
)

// The kinds that the rest of the suite must know of.
const (
	rollingRestart = "nomad-servers-rolled"
	restored       = "etcd-restored"
	wiped          = "prefix-wiped"
	nearlyWiped    = "prefix-nearly-wiped"
	fewWiped       = "few-policies-wiped"
)

// kind is a way to break the cluster.
type kind struct {
	name string
	// inject returns once the fault is over. An error is the suite's own failure.
	inject func(injection, context.Context) error
	// claims name what it must have to itself: "content" is the stored policies. NODE stands for the step's node.
	claims []string
	// onNode is true if it strikes one node, and needsConsul if it applies only with policies in Consul.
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
		onHub(nearlyWiped, injection.wipeAllButOne, "content"),
		onHub(fewWiped, injection.wipeFew, "content"),
		onHub("token-revoked", injection.revoke),

		onNode("directory-full", onDirectory("cat /dev/zero >%[1]s/.filler || test -s %[1]s/.filler", "rm %s/.filler"), "directory NODE"),
		onNode("directory-read-only", onDirectory("mount -o remount,ro %s", "mount -o remount,rw %s"), "directory NODE"),
		onNode("agent-429", insteadOfAgent(answer(http.StatusTooManyRequests)), "proxy NODE"),
		onNode("agent-500", insteadOfAgent(answer(http.StatusInternalServerError)), "proxy NODE"),
		onHub("policy-burst", injection.burst, "content"),
		onHub("change-spans-policies", func(i injection, ctx context.Context) error { return i.applySpanning(ctx, nil) }, "content"),
		onHub("apply-killed", injection.killApply, "content"),
	}
}

// insist calls do until it succeeds, since another fault of the round may be in its way.
func (i injection) insist(ctx context.Context, do func() error) error {
	return lab.Await(ctx, i.String(), do)
}

func (i injection) shell(ctx context.Context, host *lab.Host, format string, args ...any) error {
	return i.insist(ctx, func() error {
		_, err := host.Run(ctx, "sh", "-ec", fmt.Sprintf(format, args...))
		return err
	})
}
