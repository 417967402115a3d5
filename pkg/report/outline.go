package report

// Outline is the cause and the remedy of any fault of the kind. It names no
// job, policy or file, so it may be shown to a reader who has no token.
func (k FaultKind) Outline() (cause, remedy string) {
	switch k {
	case FaultUnconfirmed:
		return "the operator cannot find out what the agent enforces", "check that the agent runs and answers"
	case FaultRulesLost:
		return "the agent lacks rules that it was given, as when its policy directory was removed or replaced", "restart the agent"
	case FaultStrayRules:
		return "the agent has rules that are not netreap's, from a file or by REST", "take them out of the agent"
	case FaultNotEnforcing:
		return "the agent or an endpoint is set to drop nothing, as in audit mode", "turn that setting off"
	case FaultRuleVoid:
		return "a rule does nothing under the agent's settings, as a nodeSelector rule with the host firewall off", "change that setting, or remove the rule"
	case FaultEndpointStuck:
		return "an endpoint does not take the agent's rules", "mend what the agent's log says of it, or correct the policy"
	case FaultMapFull:
		return "a workload's rules do not fit in its policy map", "allow it fewer peers or ports, or raise the agent's --bpf-policy-map-max"
	case FaultUnlabelled:
		return "a workload cannot be given its labels", "correct its job, and run it again"
	case FaultNoNetwork:
		return "an allocation runs on after its network has gone, as when Docker restarts", "stop it with nomad alloc stop, unless netreap does"
	case FaultLockedOut:
		return "a host policy, or the lack of one, would cut the node from its stores or from Nomad", "correct the host policies"
	case FaultStoreLost:
		return "the agent cannot use its kvstore, so it does not know new workloads on other nodes", "restore the agent's connection to the kvstore"
	case FaultStoreFull:
		return "etcd is at its quota, so no node can report and no new workload gets an identity", "make room with etcdctl compact, etcdctl defrag and etcdctl alarm disarm"
	}
	return "", ""
}
