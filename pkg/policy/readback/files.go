// Package readback decides, from what an agent shows, whether it enforces what it was given.
package readback

import (
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/policydir"
	"github.com/netreap/netreap/pkg/report"
)

// quietFor is how long the agent's revision must stand still to show that no import is queued.
const quietFor = time.Second

// Files follows which files of the policy directory one run of the agent has loaded.
//
// The agent's list of rules says so, but costs it time by the number of rules. So where the
// agent adds one to its revision for each file that it imports, the revision stands in for the
// list, as long as it is just what the files that were written account for.
type Files struct {
	// Counts says that the agent's revision can stand in.
	Counts bool
	// AtStart is what the directory held when it was opened.
	AtStart policydir.Generations

	// Loaded is what the agent had at Revision.
	Loaded   policydir.Loaded
	Revision uint64
	// Listed is when the agent last listed its rules.
	Listed time.Time

	// had is the newest generations that the agent is known to have had. overdue is those that it failed to load in time.
	had, overdue policydir.Generations
	// offset is the agent's revision minus the count of files written. It has had this
	// value since offsetSince, which is zero if the offset is unknown.
	offset      uint64
	offsetSince time.Time
	// trusted says that no import was queued when offset was taken.
	trusted bool
}

// TakeList takes the agent's list of rules, which was asked for after written.
func (f *Files) TakeList(now time.Time, written policydir.Written, loaded policydir.Loaded, revision uint64) {
	if revision < f.Revision {
		return
	}
	f.take(written, loaded, revision)
	f.Listed = now
	switch offset := revision - written.Count; {
	case !f.Counts || loaded.Generations != written.Generations:
		f.offsetSince, f.trusted = time.Time{}, false
	case f.offsetSince.IsZero() || offset != f.offset:
		f.offset, f.offsetSince, f.trusted = offset, now, false
	default:
		f.trusted = f.trusted || now.Sub(f.offsetSince) >= quietFor
	}
}

func (f *Files) take(written policydir.Written, loaded policydir.Loaded, revision uint64) {
	f.Loaded, f.Revision = loaded, revision
	for i, generation := range loaded.Generations {
		// A higher generation than the one written is that of a copy from elsewhere.
		f.had[i] = max(f.had[i], min(generation, written.Generations[i]))
	}
}

// TakeEndpoints takes the agent's endpoints, which were asked for before written. It
// says whether their revisions are explained. If not, only the list can tell what happened.
func (f *Files) TakeEndpoints(now time.Time, written policydir.Written, endpoints []agent.Endpoint) (explained bool) {
	newest, expected := agent.NewestRevision(endpoints), written.Count+f.offset
	if newest <= f.Revision {
		if newest == expected && !f.offsetSince.IsZero() && now.Sub(f.offsetSince) >= quietFor {
			f.trusted = true
		}
		return true
	}
	// An import that does not select the host's endpoint only raises its revision.
	// All else that raises the agent's revision has that endpoint's policy computed anew.
	at := slices.IndexFunc(endpoints, agent.Endpoint.IsHost)
	if !f.trusted || at < 0 || endpoints[at].ComputedRevision > f.Revision || newest > expected {
		return false
	}
	if endpoints[at].PolicyRevision == expected {
		f.take(written, policydir.Loaded{Generations: written.Generations, Others: f.Loaded.Others}, expected)
	}
	return true
}

// Counting says whether TakeEndpoints can confirm a file.
func (f *Files) Counting() bool { return f.trusted }

// GiveUp notes that the agent has not loaded want, although it has had the time.
func (f *Files) GiveUp(want policydir.Generations) {
	for i, generation := range want {
		f.overdue[i] = max(f.overdue[i], generation)
		if generation > 0 && f.Loaded.Generations[i] == 0 {
			f.had[i] = max(f.had[i], f.AtStart[i])
		}
	}
}

// ToRewrite is for policydir.Dir.Rewrite: the files that the agent has lost, or has in a version that is not the directory's.
func (f *Files) ToRewrite(written policydir.Written) (above policydir.Generations) {
	for i, generation := range f.Loaded.Generations {
		if generation < f.had[i] || (generation > written.Generations[i] && len(f.Loaded.Others) == 0) {
			above[i] = max(generation, f.had[i])
		}
	}
	return above
}

// Faults describes how the agent's files differ from those in dir.
func (f *Files) Faults(dir string) (faults []report.Fault) {
	const remedy = "restart the agent, which reads only the directory that it found at its start. " +
		"If that does not help, check that this is its --static-cnp-path, and set --policy-dir if not"
	switch {
	case !f.Loaded.Covers(f.had):
		faults = append(faults, report.Fault{
			Kind: report.FaultRulesLost, Subject: dir, Remedy: "if this lasts, " + remedy,
			Cause: "the agent has lost the rules of files there, as when the directory is removed or replaced, so workloads may be open and new ones get no labels",
		})
	case !f.Loaded.Covers(f.overdue):
		faults = append(faults, report.Fault{
			Kind: report.FaultUnconfirmed, Subject: dir, Remedy: "unless an endpoint is stuck, " + remedy,
			Cause: "the agent has not loaded the newest files there, so it enforces older policies",
		})
	}
	for _, name := range f.Loaded.Others {
		faults = append(faults, report.Fault{
			Kind: report.FaultStrayRules, Subject: filepath.Join(dir, name),
			Cause:  "the agent enforces the rules of this file, which is not one of netreap's",
			Remedy: fmt.Sprintf("move it out of the directory, or %s. If it is gone already, restart the agent", keepOthers),
		})
	}
	return faults
}
