package readback

import (
	"fmt"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/report"
)

const keepOthers = "start the operators with --allow-other-rules"

// SentFaults describes an agent that takes REST: it lacks some of its policies, or has others' rules, each given by its labels.
func SentFaults(lacks bool, others [][]policy.Label) (faults []report.Fault) {
	if lacks {
		faults = append(faults, report.Fault{
			Kind: report.FaultRulesLost, Subject: theAgent,
			Cause:  "it has lost rules that it was sent, so workloads may be open and new ones get no labels",
			Remedy: "they are being sent again; if this lasts, find out what deletes them, or restart the agent",
		})
	}
	subjects := make([]string, len(others))
	for i, labels := range others {
		texts := make([]string, len(labels))
		for j, label := range labels {
			texts[j] = label.Source + ":" + label.Key + "=" + label.Value
		}
		if subjects[i] = "rules with no label"; len(texts) > 0 {
			subjects[i] = fmt.Sprintf("rules labelled %.200q", strings.Join(texts, " "))
		}
	}
	slices.Sort(subjects)
	for _, subject := range slices.Compact(subjects) {
		faults = append(faults, report.Fault{
			Kind: report.FaultStrayRules, Subject: subject,
			Cause:  "the agent enforces them, and they come from no stored policy",
			Remedy: "remove them with `cilium-dbg policy delete` or by restarting the agent, or " + keepOthers,
		})
	}
	return faults
}
