package impact

import (
	"iter"
	"time"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/judge"
)

// Verdicts are those of one set of policies on a Site.
type Verdicts struct {
	*Site
	judge    *judge.Judge
	subjects map[*Group][]*judge.Subject
}

// Under returns the verdicts of the policies, which are given by name.
func (s *Site) Under(policies map[string]policy.Rules) *Verdicts {
	return &Verdicts{s, judge.New(s.layout.AsEnforced(policies, s.workloads)), map[*Group][]*judge.Subject{}}
}

// Subjects returns a subject for each of the group's Variants.
func (v *Verdicts) Subjects(g *Group) []*judge.Subject {
	if v.subjects[g] == nil {
		for _, variant := range g.Variants {
			v.subjects[g] = append(v.subjects[g], v.judge.Subject(variant.Labels))
		}
	}
	return v.subjects[g]
}

// question asks whether one label set of a group allows one peer on one port.
type question struct {
	judge.Question
	group   *Group
	variant int
}

// questions lists what must be asked to judge a record at one of its ends. For a range of ports,
// it asks at each port where the verdict of v, or of one of the others, may change.
func (v *Verdicts) questions(r *flow.Record, side flow.Side, others ...*Verdicts) iter.Seq[question] {
	return func(yield func(question) bool) {
		own, other, ingress := r.From, r.To, side == flow.Ingress
		if ingress {
			own, other = other, own
		}
		g := v.groupOf(own)
		if g == nil || r.Mapped && !ingress {
			return
		}
		lowest, highest := r.Ports()
		peers := v.peers(r, other)
		for variant, subject := range v.Subjects(g) {
			ports := subject.Edges(ingress, lowest, highest)
			for _, o := range others {
				ports = append(ports, o.Subjects(g)[variant].Edges(ingress, lowest, highest)[1:]...)
			}
			for _, peer := range peers {
				for _, port := range ports {
					if !yield(question{judge.Question{Ingress: ingress, Peer: peer, Protocol: string(r.Protocol), Port: port}, g, variant}) {
						return
					}
				}
			}
		}
	}
}

// decision is the answer to a question, by the rules and the nodes' settings together.
type decision struct {
	judge.Decision
	// granted says that an entry or a setting allows it, and not just an open default.
	granted bool
}

func (v *Verdicts) decide(q question) decision {
	d := decision{Decision: v.Subjects(q.group)[q.variant].Decide(q.Question)}
	fromHost := q.Ingress && q.Peer == hostPeer[0]
	switch {
	case d.By != nil:
		d.granted = d.Allowed
	case fromHost && (q.group.openToHost || q.group.Admitted && q.Protocol == string(flow.TCP) && q.group.IsChecked(q.Port)):
		d.Allowed, d.granted = true, true
	case q.group.AlwaysClosed:
		d.Allowed = false
	}
	return d
}

var sides = []flow.Side{flow.Egress, flow.Ingress}

// Passes says whether connections of the record's kind may pass both ends.
func (v *Verdicts) Passes(r *flow.Record) bool {
	for _, side := range sides {
		asked, allowed := false, false
		for q := range v.questions(r, side) {
			if asked, allowed = true, v.decide(q).Allowed; allowed {
				break
			}
		}
		if asked && !allowed {
			return false
		}
	}
	return true
}

// Granted says whether that end would let all of the record's connections pass even if it were closed.
func (v *Verdicts) Granted(r *flow.Record, side flow.Side) bool {
	for q := range v.questions(r, side) {
		if !v.decide(q).granted {
			return false
		}
	}
	return true
}

// Reason is why an end drops a connection.
type Reason struct {
	Side flow.Side `json:"side"`
	// DeniedBy is the place of the deny, if there is one.
	DeniedBy string `json:"deniedBy,omitempty"`
	// Policies has the policy with that deny, or else those that close the end.
	Policies []string `json:"policies"`
	// Note is set where neither is the whole story.
	Note string `json:"note,omitempty"`
}

func (r Reason) String() string {
	switch {
	case r.Note != "":
		return r.Note
	case r.DeniedBy != "":
		return "denied by " + r.DeniedBy
	}
	return string(r.Side) + " closed by " + overview.Some(r.Policies)
}

func reasonOf(side flow.Side, d decision) Reason {
	reason := Reason{Side: side, Policies: append([]string{}, d.ClosedBy...)}
	if d.By != nil {
		reason.DeniedBy, reason.Policies = d.By.String(), []string{d.By.Policy}
	} else if len(d.ClosedBy) == 0 {
		reason.Note = string(side) + " closed by the agent's --enable-policy=always"
	}
	return reason
}

// Why names what drops a record's connections at the side at which they were dropped.
func (v *Verdicts) Why(r *flow.Record) Reason {
	reason := Reason{Side: r.Side, Policies: []string{}, Note: "the stored policies no longer drop it there"}
	for q := range v.questions(r, r.Side) {
		switch d := v.decide(q); {
		case !d.Allowed:
			return reasonOf(r.Side, d)
		case d.ByName:
			reason.Policies, reason.Note = []string{d.By.Policy}, d.By.String()+" allows it only after a look-up of the name"
		case d.By != nil && d.By.Proxied:
			reason.Policies, reason.Note = []string{d.By.Policy}, "the DNS, HTTP or TLS rules of "+d.By.String()+" may have refused it"
		}
	}
	return reason
}

// Cut is a kind of connection that passes, and that a change would drop.
type Cut struct {
	ID string `json:"id"`
	*flow.Record
	Why Reason `json:"why"`
}

// Cuts lists the needed records that pass under v, and not wholly under next.
func (v *Verdicts) Cuts(next *Verdicts) []Cut {
	cuts := []Cut{}
	for _, r := range v.Records {
		if !r.Needed() {
			continue
		}
		if why, cut := v.cuts(next, r); cut && v.Passes(r) {
			cuts = append(cuts, Cut{r.ID(), r, why})
		}
	}
	return cuts
}

func (v *Verdicts) cuts(next *Verdicts, r *flow.Record) (why Reason, cut bool) {
	for _, side := range sides {
		for q := range next.questions(r, side, v) {
			after := next.decide(q)
			switch {
			case !after.Allowed:
				if v.decide(q).Allowed {
					return reasonOf(side, after), true
				}
			case after.ByName && r.Open && len(after.ClosedBy) > 0 && !v.Subjects(q.group)[q.variant].LearnsName(q.Peer.Name):
				note := "it is open, and " + after.By.String() + " allows it only after the next look-up of the name"
				return Reason{Side: side, Policies: []string{after.By.Policy}, Note: note}, true
			}
		}
	}
	return why, false
}

// Unused is an allow, or the parts of one, that no recorded connection fits.
type Unused struct {
	Policy  string `json:"policy"`
	Rule    int    `json:"rule"`
	Section string `json:"section"`
	Entry   int    `json:"entry"`
	// Whole says that nothing has used any of it.
	Whole bool     `json:"whole"`
	Peers []string `json:"peers,omitempty"`
	Ports []string `json:"ports,omitempty"`
}

// Unused lists the allows that no connection has used since that time. Scans and drops do not count as use.
// If only is not nil, it lists just the allows that govern the groups that only picks.
func (v *Verdicts) Unused(since time.Time, only func(flow.End) bool) []Unused {
	for _, r := range v.Records {
		if r.Verdict == flow.Dropped || r.Scan || r.Suspect || r.Last.Before(since) {
			continue
		}
		for _, side := range sides {
			for q := range v.questions(r, side) {
				v.Subjects(q.group)[q.variant].Use(q.Question)
			}
		}
	}
	governing := map[*judge.Entry]bool{}
	for end, g := range v.Groups {
		if only != nil && only(end) {
			for _, subject := range v.Subjects(g) {
				for _, e := range subject.Allows() {
					governing[e] = true
				}
			}
		}
	}
	// An entry with port labels comes again for each workload that has such a port, and is used if any of those is.
	unused, entries, copies, used := []Unused{}, v.judge.Entries(), map[explain.Origin]int{}, map[explain.Origin]bool{}
	for _, e := range entries {
		_, _, whole := e.Unused()
		copies[e.Origin], used[e.Origin] = copies[e.Origin]+1, used[e.Origin] || !whole
	}
	for _, e := range entries {
		if copies[e.Origin] > 1 && used[e.Origin] {
			continue
		}
		used[e.Origin] = true
		if peers, ports, whole := e.Unused(); !e.Denies() && len(peers)+len(ports) > 0 && (only == nil || governing[e]) {
			unused = append(unused, Unused{e.Policy, e.Rule, e.Section, e.Entry, whole, peers, ports})
		}
	}
	return unused
}
