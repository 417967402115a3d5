package policy

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/workload"
)

// askInterval is the least time before the agent is asked again about its devices, which can change, or about what it did not answer.
const askInterval = 5 * time.Second

// voids reports the policies in force that have a rule which the agent's settings make void.
type voids struct {
	*Policies
	switches policy.Switches
	// found is by policy ID, and watched has the rules of the policies that a later answer may judge otherwise.
	found   map[string]policy.Void
	watched map[string][]byte
	asked   time.Time
	// authenticates is nil until the agent has been asked, and unanswered says that it then gave no answer.
	authenticates *bool
	unanswered    bool
	// changed says that found differs from what was reported.
	changed bool
}

func newVoids(p *Policies, run agent.Run) *voids {
	v := &voids{Policies: p, found: map[string]policy.Void{}, watched: map[string][]byte{}, changed: true}
	v.switches = policy.Switches{HostFirewall: run.HostFirewall, SCTP: run.SCTP, Authenticates: v.askAuthenticates}
	if len(run.Labels)+len(run.OwnFilter.Labels) > 0 || run.LabelPrefixFile != "" || run.OwnFilter.File != "" {
		v.switches.Drops = droppedLabels(run)
	}
	for row := range p.tables.enforced.All(p.tables.db.ReadTxn()) {
		v.judge(row.ID, row.Rules)
	}
	v.report()
	return v
}

// droppedLabels returns a function that says whether the label filters keep a selector's key from every workload.
func droppedLabels(run agent.Run) func(key string) bool {
	// This process may be unable to read the agent's filter file. The filter is then nil, and drops nothing.
	agents, _ := workload.NewFilter(run.OwnFilter.Labels, run.OwnFilter.File)
	return workload.Dropped(run.Filter, agents)
}

// follow takes a step that the agent has been given. It reports before the step can count as enforced.
func (v *voids) follow(ctx context.Context, step policy.Step) {
	for _, record := range step.Set {
		v.judge(record.ID, record.Rules)
	}
	for _, id := range step.Remove {
		v.judge(id, nil)
	}
	if len(v.watched) > 0 && time.Since(v.asked) > askInterval {
		v.askAgain(ctx)
	}
	v.report()
}

func (v *voids) askAgain(ctx context.Context) {
	v.asked = time.Now()
	news := v.unanswered
	if v.unanswered {
		v.authenticates, v.unanswered = nil, false
	}
	if v.switches.HostFirewall {
		if devices, err := briefly(v.Client.Devices)(ctx); err == nil && v.switches.NoDevices != (len(devices) == 0) {
			v.switches.NoDevices, news = len(devices) == 0, true
		}
	}
	if news {
		for id, rules := range maps.Clone(v.watched) {
			v.judge(id, rules)
		}
	}
}

func (v *voids) judge(id string, stored []byte) {
	old := v.found[id]
	delete(v.found, id)
	delete(v.watched, id)
	if stored != nil && v.switches.MayVoid(stored) {
		rules, _ := policy.Decode(stored) // They were encoded by this program.
		void, found := rules.Void(v.switches)
		if found {
			v.found[id] = void
		}
		if found || policy.MayHaveHostRules(stored) {
			v.watched[id] = stored
		}
	}
	v.changed = v.changed || v.found[id] != old
}

func (v *voids) report() {
	if !v.changed {
		return
	}
	var faults []report.Fault
	ids := slices.Sorted(maps.Keys(v.found))
	// One setting can void thousands of policies, and each fault is logged.
	const most = 100
	for _, id := range ids[:min(len(ids), most)] {
		faults = append(faults, report.Fault{Kind: report.FaultRuleVoid, Subject: fmt.Sprintf("policy %q", id), Cause: v.found[id].Cause, Remedy: v.found[id].Remedy})
	}
	v.Report.SetFaults("void rules", faults...)
	v.changed = false
}

// askAuthenticates says whether the agent does mutual authentication.
// No answer counts as no, so that a rule which cannot be confirmed is reported.
func (v *voids) askAuthenticates() bool {
	if v.authenticates == nil {
		// The client bounds the request.
		on, err := v.Client.Authenticates(context.Background())
		if v.unanswered = err != nil; v.unanswered {
			v.Log.Warn("Cannot tell whether the agent does mutual authentication", "error", err)
		}
		v.authenticates = &on
	}
	return *v.authenticates
}
