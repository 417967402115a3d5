// Package record turns what a node sees of packets and sockets into a bounded set of records. It does no I/O, and reads no clock.
//
//	sighting ─▶ handshakes (was it answered?) ─▶ scans (is it one of too many?) ─▶ records
package record

import (
	"slices"
	"time"

	"github.com/netreap/netreap/pkg/flow"
)

// MostRecords bounds a node's records.
const MostRecords = 5000

// key identifies a record.
type key struct {
	flow.Kind
	verdict flow.Verdict
	side    flow.Side
}

func (k key) with(verdict flow.Verdict) key { k.verdict = verdict; return k }

// entry is a record, with what is known of it only while the operator runs.
type entry struct {
	flow.Record
	// proven says that some connection was answered, or found open.
	proven bool
	// trusted says that it is no part of a scan. Until then, doubtful is when it was first seen outside a scan,
	// and it becomes trusted if no scan follows within scanTime.
	trusted  bool
	doubtful time.Time
	// seconds counts the different seconds in which it was seen since doubtful, or during the present scan.
	seconds int
	// told says that a drop has been news since the last change of policy.
	told bool
}

func (e *entry) key() key { return key{e.Kind, e.Verdict, e.Side} }

// News is how soon the records should be stored.
type News int

// The kinds of news, in rising order.
const (
	// Nothing has changed.
	Nothing News = iota
	// Counts have changed, and no more.
	Counts
	// Kinds have come or gone.
	Kinds
	// Cut is a drop of a kind that used to pass, for which `apply --watch` may be waiting.
	Cut
)

// Recorder is one node's records. It is not safe for concurrent use.
type Recorder struct {
	records    map[key]*entry
	workloads  map[flow.End]flow.Seen
	handshakes handshakes
	// toHost has the last openings to the node itself, by a hash of the client's port.
	toHost [256]Sighting
	fans   map[key]*fan
	// breadth counts the passed records of each fan.
	breadth map[key]int
	since   time.Time
	gaps    []flow.Gap
	news    News
	// unsure says that a connection from outside was accepted, and showed nothing more.
	unsure bool
}

// New has no records.
func New() *Recorder {
	return &Recorder{records: map[key]*entry{}, workloads: map[flow.End]flow.Seen{}, handshakes: newHandshakes(), fans: map[key]*fan{}, breadth: map[key]int{}}
}

// Len counts the records.
func (r *Recorder) Len() int { return len(r.records) }

// News is the greatest since the last Snapshot.
func (r *Recorder) News() News { return r.news }

// Tell raises the news, as when a Snapshot could not be stored.
func (r *Recorder) Tell(news News) { r.news = max(r.news, news) }

// WantsSockets says, once, that only a look at the sockets can tell whether some connection is real.
func (r *Recorder) WantsSockets() (wants bool) {
	wants, r.unsure = r.unsure, false
	return wants
}

// Ran notes a workload that runs on the node.
func (r *Recorder) Ran(p *Party, now time.Time) {
	if r.workloads[p.End].Ran.IsZero() {
		r.Tell(Kinds)
	}
	// A time that moves less often compresses better.
	r.workloads[p.End] = flow.Seen{End: p.End, Labels: p.Labels, Ran: now.UTC().Truncate(time.Minute)}
}

// PoliciesChanged makes the next drop of each kind news. Some may have come a moment before word of the change.
func (r *Recorder) PoliciesChanged(now time.Time) {
	for k, e := range r.records {
		if e.told = false; k.verdict == flow.Dropped && now.Sub(e.Last) < 5*time.Second {
			r.Tell(r.newsOfDrop(k))
		}
	}
}

func (r *Recorder) newsOfDrop(k key) News {
	if r.usedToPass(k.Kind) {
		return Cut
	}
	return Kinds
}

// usedToPass looks at both sides, since a connection within the node is seen to pass only as it arrives.
func (r *Recorder) usedToPass(kind flow.Kind) bool {
	for _, side := range []flow.Side{flow.Egress, flow.Ingress} {
		for _, kind.Mapped = range []bool{false, true} {
			if e := r.records[key{kind, flow.Passed, side}]; e != nil && !e.Scan {
				return true
			}
		}
	}
	return false
}

// note counts connections of the sighting's kind. proven is as in entry.
func (r *Recorder) note(s *Sighting, verdict flow.Verdict, connections uint64, proven bool) {
	for i := 0; i < len(s.Aliases) && verdict == flow.Passed; i++ {
		alias := *s
		alias.Name, alias.Aliases = s.Aliases[i], nil
		r.note(&alias, verdict, 0, proven)
	}
	k := key{s.kind(), verdict, s.Side}
	e := r.records[k]
	if e == nil {
		k = r.fold(k, proven, s.Time)
		if e = r.records[k]; e == nil {
			connections = 1
			e = r.insert(k, s.Time)
			r.noteWorkloads(s.From, s.To)
		}
	}
	r.Tell(Counts)
	if !e.told && k.verdict == flow.Dropped {
		e.told = true
		r.Tell(r.newsOfDrop(k))
	}
	r.weigh(e, s)
	e.Count, e.proven, e.Open = e.Count+connections, e.proven || proven, e.Open || s.Sign == Open
	if s.Time.After(e.Last) {
		e.Last = s.Time
	}
	if port := s.Server.Port(); e.Port == 0 {
		e.Add(&flow.Record{Kind: flow.Kind{Port: port}, First: e.First})
	}
	if address := s.Server.Addr(); s.To == Outside && e.To.Name != "" && !slices.Contains(e.Addresses, address) {
		e.Addresses = append(slices.Clone(e.Addresses[max(0, len(e.Addresses)+1-flow.MostAddresses):]), address)
	}
}

func (r *Recorder) noteWorkloads(parties ...*Party) {
	for _, p := range parties {
		if _, known := r.workloads[p.End]; !known && p.IsEndpoint() {
			r.workloads[p.End] = flow.Seen{End: p.End, Labels: p.Labels}
		}
	}
}

func (r *Recorder) insert(k key, now time.Time) *entry {
	if len(r.records) >= MostRecords {
		r.Shed(MostRecords/10, now)
	}
	e := &entry{Record: flow.Record{Kind: k.Kind, Verdict: k.verdict, Side: k.side, First: now, Last: now}}
	r.records[k] = e
	r.widen(k, 1)
	r.Tell(Kinds)
	return e
}

func (r *Recorder) remove(k key) {
	delete(r.records, k)
	r.widen(k, -1)
}

// Tick ends the handshakes and the scans that are over. Call it about once a second.
func (r *Recorder) Tick(now time.Time) {
	if now.Sub(r.handshakes.turned) >= handshakeTime {
		r.turn(now)
	}
	r.calm(now)
}
