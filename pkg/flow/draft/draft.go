// Package draft makes the least policies that allow the recorded connections. It does no I/O.
//
// A draft closes both directions of a job, and opens nothing that the stored policies drop.
package draft

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/flow/impact"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/workload"
)

// Options are what a draft depends on besides the records and the stored policies.
type Options struct {
	// Only picks the workloads to draft for.
	Only func(flow.End) bool
	// Since is when recording began.
	Since time.Time
	// Names says that every agent can enforce toFQDNs, and Ranges that every agent can enforce endPort.
	Names, Ranges bool
	// DNSPort is the port of the nodes' resolvers, with --services.
	DNSPort uint16
	// Stored gives the rules of the stored policy that a file of that name would replace. They stay in the file.
	Stored func(name string) (policy.Rules, error)
}

// File is one job's policy.
type File struct {
	// Name is "namespace/job".
	Name string `json:"name"`
	// Allows counts the entries that the draft adds.
	Allows int    `json:"allows"`
	Text   []byte `json:"-"`
}

// Note is something to know before the files are applied.
type Note struct {
	Subject string `json:"subject"`
	Text    string `json:"text"`
}

// Result is a draft: its files in order of name, and what else to know.
type Result struct {
	Files []File `json:"files"`
	// Unchanged names the jobs that are closed already, and NotRun the periodic and parameterized ones that have not run meanwhile.
	Unchanged []string `json:"unchanged"`
	NotRun    []string `json:"notRun"`
	Notes     []Note   `json:"notes"`
}

// drafter holds what all jobs' drafts share.
type drafter struct {
	Options
	Result
	stored *impact.Verdicts
	// groups has the groups of each job, in order. A key is a group's end with no Group.
	groups map[flow.End][]*impact.Group
	// records has the records that were not dropped, by the workload and direction whose rules decide them.
	records map[endSide][]*flow.Record
	// whyNot holds the answers of unselectable.
	whyNot map[label]string
}

type endSide struct {
	end  flow.End
	side flow.Side
}

func jobOf(e flow.End) flow.End { e.Group = ""; return e }

// Make drafts for each job that has run on a node while that was recording.
func Make(stored *impact.Verdicts, options Options) (Result, error) {
	d := &drafter{Options: options, stored: stored, groups: map[flow.End][]*impact.Group{}, records: map[endSide][]*flow.Record{}, whyNot: map[label]string{}}
	d.Result = Result{Files: []File{}, Unchanged: []string{}, NotRun: []string{}, Notes: []Note{}}
	for _, end := range slices.SortedFunc(maps.Keys(stored.Groups), flow.End.Compare) {
		if end.Class == flow.Workload {
			d.groups[jobOf(end)] = append(d.groups[jobOf(end)], stored.Groups[end])
		}
	}
	for _, r := range stored.Records {
		for _, at := range []endSide{{r.From, flow.Egress}, {r.To, flow.Ingress}} {
			if at.end.Class == flow.Workload && r.Verdict != flow.Dropped && (at.side == flow.Ingress || !r.Mapped) {
				d.records[at] = append(d.records[at], r)
			}
		}
	}
	// A job that has since become periodic, or has ceased to be, is two jobs with one name.
	byName := map[string][]*impact.Group{}
	for _, job := range slices.SortedFunc(maps.Keys(d.groups), flow.End.Compare) {
		byName[job.String()] = append(byName[job.String()], slices.DeleteFunc(slices.Clone(d.groups[job]), func(g *impact.Group) bool { return !d.Only(g.End) })...)
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		if err := d.job(name, byName[name]); err != nil {
			return d.Result, fmt.Errorf("drafting %s: %w", name, err)
		}
	}
	return d.Result, nil
}

func (d *drafter) note(subject fmt.Stringer, format string, args ...any) {
	d.Notes = append(d.Notes, Note{subject.String(), fmt.Sprintf(format, args...)})
}

func (d *drafter) job(name string, groups []*impact.Group) error {
	var rules []rule
	watched := false
	for _, g := range groups {
		selector, why := d.selector(g.End)
		switch {
		case g.Ran.IsZero() && g.Runs && !g.Running && g.Idle:
			d.NotRun = slices.Compact(append(d.NotRun, name))
		case g.Ran.IsZero() && (g.Running || g.Idle):
			d.note(g, "it has not run on a node that was recording, so it gets no rules and stays as it is")
		case g.Ran.IsZero():
		case why != "":
			d.note(g, "it gets no rules, and stays as it is: %s", why)
		default:
			watched = true
			if r := (rule{selector, d.section(g, flow.Ingress), d.section(g, flow.Egress)}); r.ingress.closes || r.egress.closes {
				rules = append(rules, r)
			}
		}
	}
	if len(rules) == 0 {
		if watched {
			d.Unchanged = append(d.Unchanged, name)
		}
		return nil
	}
	file := File{Name: name}
	for _, r := range rules {
		file.Allows += len(r.ingress.entries) + len(r.egress.entries)
	}
	stored, err := d.Stored(name)
	if err != nil {
		return fmt.Errorf("the stored policy of that name, which the file would replace, is not valid: %w", err)
	}
	file.Text, err = render(name, d.Since, stored, rules)
	d.Files = append(d.Files, file)
	return err
}

// label is a term of a selector.
type label struct{ key, value string }

// selector picks a workload by its namespace and job, and by its group if the job has others. If no selector can pick it, why gives the reason.
func (d *drafter) selector(e flow.End) (selector []label, why string) {
	if e.Class != flow.Workload {
		return nil, "it is no job's"
	}
	jobKey := workload.KeyJob
	if e.Runs {
		jobKey = workload.KeyParentJob
	}
	selector = []label{{workload.KeyNamespace, e.Namespace}, {jobKey, e.Job}}
	if len(d.groups[jobOf(e)]) > 1 {
		selector = append(selector, label{workload.KeyGroup, e.Group})
	}
	for i, l := range selector {
		selector[i].key = workload.SourceNetreap + ":" + l.key
		if why := d.unselectable(selector[i]); why != "" {
			return nil, fmt.Sprintf("no policy can name %q, since %s", l.value, why)
		}
	}
	return selector, ""
}

// unselectable says why no selector can name the label, or is empty. It keeps its answers, since each runs regular expressions.
func (d *drafter) unselectable(l label) string {
	why, known := d.whyNot[l]
	if !known {
		why = workload.Unselectable(l.key + "=" + l.value)
		d.whyNot[l] = why
	}
	return why
}
