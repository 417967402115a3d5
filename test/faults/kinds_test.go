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
	clientRestart  = "nomad-client-restarted"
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
	// agent is the only one that it applies to, if it is set.
	agent lab.Version
	// alone gives it a round to itself.
	alone bool
	// mutes says that it can keep a node from changing its report, which then lives as long as its lease.
	mutes bool
	// hidesNomad says that it can keep a Nomad client from reaching the servers.
	hidesNomad bool
}

// injection is a step on a cluster.
type injection struct {
	*cluster
	step
	target *lab.Node
	// together is the step's round.
	together round
}

func allKinds(policyStore lab.Store) []kind {
	onNode := func(name string, inject func(injection, context.Context) error, claims ...string) kind {
		return kind{name: name, inject: inject, claims: claims, onNode: true}
	}
	onHub := func(name string, inject func(injection, context.Context) error, claims ...string) kind {
		return kind{name: name, inject: inject, claims: claims}
	}
	withConsul := func(k kind) kind { k.needsConsul = true; return k }
	muting := func(k kind) kind { k.mutes = true; return k }
	hidingNomad := func(k kind) kind { k.hidesNomad = true; return k }
	// A harm is timed in every place that shows it, so no other fault may be in the way. See injection.suffer.
	harmful := func(name string, inject func(injection, context.Context) error) kind {
		return kind{name: name, inject: inject, onNode: true, alone: true}
	}
	only := func(agent lab.Version, k kind) kind { k.agent = agent; return k }
	nomadPorts := []uint16{lab.NomadRPCPort, nomadServerPort(1, lab.NomadRPCPort), nomadServerPort(2, lab.NomadRPCPort)}
	return []kind{
		muting(onNode("operator-killed", injection.killOperator, "operator NODE")),
		muting(onNode("operator-killed-writing", injection.killOperatorWriting, "operator NODE")),
		muting(onNode("bad-policy-store-down", injection.restartOnBadPolicy, "operator NODE", string(policyStore), "content")),

		onNode("agent-restarted", injection.restartAgent),
		// Never by SIGKILL, after which Nomad itself fails every allocation whose network it had not saved yet.
		onNode(clientRestart, func(i injection, ctx context.Context) error { return i.target.NomadClient.Restart(ctx) }),
		muting(onHub("etcd-restarted", func(i injection, ctx context.Context) error { return i.restart(ctx, i.EtcdServer) }, "etcd")),
		withConsul(onHub("consul-restarted", func(i injection, ctx context.Context) error { return i.restart(ctx, i.ConsulServer) }, "consul")),
		hidingNomad(onHub(rollingRestart, injection.rollNomadServers)),

		muting(onNode("etcd-refusing", partition(reject, lab.EtcdPort))),
		muting(onNode("etcd-silent", partition(drop, lab.EtcdPort))),
		withConsul(onNode("consul-refusing", partition(reject, lab.ConsulPort))),
		withConsul(onNode("consul-silent", partition(drop, lab.ConsulPort))),
		hidingNomad(onNode("nomad-refusing", partition(reject, nomadPorts...))),
		hidingNomad(onNode("nomad-silent", partition(drop, nomadPorts...))),
		onNode("agent-refusing", insteadOfAgent((*agentProxy).hangUp), "proxy NODE"),
		onNode("agent-silent", insteadOfAgent((*agentProxy).stall), "proxy NODE"),

		muting(onNode("etcd-compacted", injection.compact, "etcd")),
		muting(onHub(restored, injection.restore, "etcd", "content")),
		onHub(wiped, injection.wipe, "content"),
		onHub(nearlyWiped, injection.wipeAllButOne, "content"),
		onHub(fewWiped, injection.wipeFew, "content"),
		onHub("token-revoked", injection.revoke),

		onNode("directory-full", onDirectory("cat /dev/zero >%[1]s/.filler || test -s %[1]s/.filler", "rm %s/.filler"), "directory NODE"),
		onNode("directory-read-only", onDirectory("mount -o remount,ro %s/..", "mount -o remount,rw %s/.."), "directory NODE"),
		onNode("agent-429", insteadOfAgent(answer(http.StatusTooManyRequests)), "proxy NODE"),
		onNode("agent-500", insteadOfAgent(answer(http.StatusInternalServerError)), "proxy NODE"),
		onHub("policy-burst", injection.burst, "content"),
		onHub("change-spans-policies", func(i injection, ctx context.Context) error { return i.applySpanning(ctx, nil) }, "content"),
		onHub("apply-killed", injection.killApply, "content"),

		{name: "identity-churn", inject: injection.churnIdentities, alone: true},
		{name: "claims-lost", inject: injection.loseClaims, alone: true},
		{name: "node-drained", inject: injection.drainNode, alone: true},
		muting(kind{name: "etcd-full", inject: injection.fillEtcd, claims: []string{"etcd"}, alone: true}),

		only(lab.Cilium120, harmful("directory-removed", loseDirectory("rm -r $dir"))),
		only(lab.Cilium120, harmful("directory-replaced", loseDirectory("cp -a $dir copy; rm -r $dir; mv copy $dir"))),
		only(lab.Cilium120, harmful("stray-backup", injection.leaveBackup)),
		only(lab.Cilium120, harmful("stray-file", injection.leaveForeignFile)),
		only(lab.Cilium115, harmful("rules-deleted", injection.deleteRules)),
		only(lab.Cilium115, harmful("rules-deleted-for-good", injection.deleteRulesForGood)),
		harmful("audit-mode", injection.auditAgent),
		harmful("audit-mode-endpoint", injection.auditEndpoint),
		harmful("audit-mode-at-start", injection.auditFromStart),
		harmful(noEnvoy, injection.storeHTTPRule),
		harmful("host-rule-void", injection.voidHostRule),
		harmful("lock-out", injection.lockOut),
		harmful("lock-out-unforeseen", injection.lockOutBehindNAT),
		harmful("lock-out-at-start", injection.lockOutAtStart),
		harmful("lock-out-by-setting", injection.lockOutBySetting),
		harmful("agent-loses-etcd", injection.cutAgentFromEtcd),
		harmful("host-policy-store-down", injection.loseStoreUnderHostPolicy),
		harmful("meta-long-values", injection.runWithLongMeta),
		harmful("meta-many-entries", injection.runWithManyEntries),
		harmful("map-full-of-ranges", injection.fillMapWithRanges),
		harmful("map-full-of-identities", injection.fillMapWithIdentities),
	}
}

// insist calls do until it succeeds, since another fault of the round may be in its way.
func (i injection) insist(ctx context.Context, do func() error) error {
	return lab.Await(ctx, i.String(), do)
}

// awaitReports waits until every node reports what is stored. It confirms no held removal.
func (i injection) awaitReports(ctx context.Context) error {
	return i.insist(ctx, func() error { return i.reportsAgree(ctx, false) })
}

func (i injection) shell(ctx context.Context, host *lab.Host, format string, args ...any) error {
	return i.insist(ctx, func() error {
		_, err := host.Run(ctx, "sh", "-ec", fmt.Sprintf(format, args...))
		return err
	})
}
