package lockout

import (
	"fmt"
	"slices"

	"github.com/netreap/netreap/pkg/report"
)

func fault(id, cause, remedy string) report.Fault {
	return report.Fault{Kind: report.FaultLockedOut, Subject: fmt.Sprintf("policy %q", id), Cause: cause, Remedy: remedy}
}

// Faults returns a fault, with the reason, for each policy whose enforced host rules are not the wanted ones.
func (g *Guard) Faults(wanted Set) (faults []report.Fault) {
	for _, id := range g.enforced.Differing(wanted) {
		has, wants := decode(g.enforced[id]), decode(wanted[id])
		lacks, keeps := len(wants.Without(has)) > 0, len(has.Without(wants)) > 0
		refused := slices.IndexFunc(g.refusals, func(r Refusal) bool { return r.ID == id })
		switch {
		case refused >= 0:
			faults = append(faults, fault(id, "the change to its host rules is refused: it "+g.refusals[refused].Cause(), g.refusals[refused].Remedy()))
		case keeps && !lacks && len(g.refusals) > 0:
			faults = append(faults, fault(id,
				fmt.Sprintf("it keeps the host rules that it lost, while the change to %q is refused", g.refusals[0].ID), "mend or delete that policy"))
		case !keeps && !lacks:
		case g.memory.Undone != nil:
			faults = append(faults, fault(id, "the change to its host rules was undone: it cut the node off from "+g.memory.Undone.Need,
				"allow that under a nodeSelector, or take the change back; the node tries it again now and then"))
		default:
			faults = append(faults, fault(id, "its host rules were lifted during a search for a lock-out, and are not back yet", "see the operator's log"))
		}
	}
	return faults
}

// lifted is the faults of policies whose host rules are taken back for a moment.
func lifted(ids []string, need string) (faults []report.Fault) {
	for _, id := range ids {
		faults = append(faults, fault(id, "its host rules are taken back for a moment, to see whether they cut the node off from "+need,
			"if that is down, bring it up; the rules come back by themselves unless they are the cause"))
	}
	return faults
}
