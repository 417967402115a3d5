package capacity

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/netreap/netreap/pkg/report"
)

// How long a workload's rules must have fitted before it is let go, when no policy has changed.
// Identities come and go, and an agent that has just started may not know them all.
const (
	settleWithRoom = 3 * time.Second
	settleNearFull = time.Minute
	// roomPercent is the share of a map up to which it has room.
	roomPercent = 90
)

// Node is the input of Isolation.Next.
type Node struct {
	Counter *Counter
	// Limit is the size of the agent's maps.
	Limit int
	// Workloads are the label sets of the node's endpoints, and Overflowed those of them whose map the agent cannot write.
	Workloads, Overflowed [][]string
	// PoliciesChanged says that the decision goes to the agent together with a change.
	PoliciesChanged bool
	// Outdated says that the Counter's identities could not be brought up to date.
	Outdated bool
	Now      time.Time
}

// Isolation is the workloads whose traffic is all dropped, because their rules
// do not fit. The zero value has none. No method changes its receiver.
type Isolation struct {
	limit int
	// isolated and others are by KeyOf.
	isolated map[string]isolated
	others   map[string][]string
	// ByLabels says that new identities could fill a workload's map, and Crowded that some map is more than half full.
	ByLabels, Crowded bool
}

type isolated struct {
	labels []string
	// usage is the count that its fault shows, which may be out of date. weight is that of the latest count.
	usage  Usage
	weight int
	// failedAt is the weight at which the agent could not write the map, although the count said that it could.
	failedAt  int
	fitsSince time.Time
}

// Next isolates the workloads that overflow, and lets go of those that fit again or are gone.
func (i Isolation) Next(node Node) Isolation {
	next := Isolation{limit: node.Limit, isolated: map[string]isolated{}, others: map[string][]string{}}
	overflowed := map[string]bool{}
	for _, labels := range node.Overflowed {
		overflowed[KeyOf(labels)] = true
	}
	for _, labels := range node.Workloads {
		key, usage := KeyOf(labels), node.Counter.Usage(labels)
		was, stays := i.isolated[key]
		switch {
		case usage.Entries > node.Limit:
			if !stays || !usage.resembles(was.usage) || was.usage.Entries <= node.Limit {
				was.usage = usage
			}
			was, stays = isolated{usage: was.usage}, true
		case stays:
			was, stays = was.review(usage, node)
		case overflowed[key] && (usage.Uncounted || usage.weight > node.Limit/2):
			// A map with few entries fails for another reason, such as a lack of memory, which may pass.
			was, stays = isolated{usage: usage, failedAt: usage.weight}, true
		}
		if was.labels, was.weight = labels, usage.weight; stays {
			next.isolated[key] = was
		} else {
			next.others[key] = labels
		}
		next.ByLabels = next.ByLabels || usage.byLabels
		next.Crowded = next.Crowded || stays || usage.Entries > node.Limit/2
	}
	node.Counter.retain(func(key string) bool { return next.others[key] != nil || next.isolated[key].labels != nil })
	return next
}

// resembles says whether two counts blame the same policy and are within a tenth of each other. A fault keeps
// its text while they are, rather than change with each identity that comes or goes.
func (u Usage) resembles(other Usage) bool {
	near := func(a, b int) bool { return 10*max(a-b, b-a) <= b }
	return u.Costliest == other.Costliest && near(u.Entries, other.Entries) && near(u.Unused, other.Unused)
}

// review says whether a workload whose count fits stays isolated.
func (w isolated) review(usage Usage, node Node) (isolated, bool) {
	corrected := node.PoliciesChanged && usage.weight != w.weight
	roomy := usage.Entries*100 <= node.Limit*roomPercent
	if w.failedAt > 0 {
		// The count was wrong before, so only rules that are smaller than then are worth another try.
		corrected, roomy = corrected && usage.weight < w.failedAt, usage.weight*100 <= w.failedAt*roomPercent
	}
	switch {
	case node.Outdated && usage.byLabels, w.failedAt > 0 && !corrected && !roomy:
		w.fitsSince = time.Time{}
		return w, true
	case corrected:
		return w, false
	case w.fitsSince.IsZero():
		w.fitsSince = node.Now
	}
	if roomy {
		return w, node.Now.Sub(w.fitsSince) < settleWithRoom
	}
	return w, node.Now.Sub(w.fitsSince) < settleNearFull
}

// Has says whether the workload with those labels is isolated.
func (i Isolation) Has(labels []string) bool {
	_, has := i.isolated[KeyOf(labels)]
	return has
}

// Exceeds says whether i isolates a workload that other does not.
func (i Isolation) Exceeds(other Isolation) bool {
	for key := range i.isolated {
		if _, has := other.isolated[key]; !has {
			return true
		}
	}
	return false
}

// Faults returns one fault for each isolated workload.
func (i Isolation) Faults() (faults []report.Fault) {
	for _, key := range slices.Sorted(maps.Keys(i.isolated)) {
		w := i.isolated[key]
		need, remedy := fmt.Sprintf("about %d entries in a policy map of %d", w.usage.Entries, i.limit), w.usage.remedy()
		if w.usage.Entries <= i.limit {
			need = fmt.Sprintf("more than the %d entries of its policy map", i.limit)
		}
		if w.failedAt > 0 {
			remedy += "; netreap counts fewer, so it tries again only with smaller rules or a larger map, or once the workload has left the node"
		}
		faults = append(faults, report.Fault{
			Kind: report.FaultMapFull, Subject: describe(w.labels),
			Cause:  fmt.Sprintf("its rules need %s, so all its traffic is dropped%s", need, w.usage.blame()),
			Remedy: remedy,
		})
	}
	return faults
}

// blame names the costliest policy and the unused identities, as text to append to a sentence.
func (u Usage) blame() (text string) {
	if u.Costliest != "" {
		text = fmt.Sprintf(". Policy %q costs most", u.Costliest)
	}
	if u.Unused > 0 {
		text += fmt.Sprintf(", and %d of the %d identities among its peers are unused", u.Unused, u.Identities)
	}
	return text
}

func (u Usage) remedy() string {
	const narrow = "name fewer peers or ports in that policy, or raise the agents' --bpf-policy-map-max"
	if u.Unused > 0 {
		return "the leader collects unused identities, unless `netreap status` shows them held; or " + narrow
	}
	return narrow
}
