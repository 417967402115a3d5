package record

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/netreap/netreap/pkg/flow"
)

const (
	// mostGaps bounds the gaps. Past that, the oldest of one cause are joined.
	mostGaps = 24
	// mostIdle bounds the workloads that ran on the node and have no record.
	mostIdle = 1000
)

// Began notes when the node first recorded.
func (r *Recorder) Began(at time.Time) {
	if r.since.IsZero() || at.Before(r.since) {
		r.since = at.UTC().Truncate(time.Second)
		r.Tell(Kinds)
	}
}

// Gap notes a time for which something may be missing.
func (r *Recorder) Gap(gap flow.Gap) {
	gap.From, gap.To = gap.From.UTC().Truncate(time.Second), gap.To.UTC().Truncate(time.Second)
	r.gaps = append(r.gaps, gap)
	slices.SortStableFunc(r.gaps, func(a, b flow.Gap) int { return a.From.Compare(b.From) })
	news := Kinds
	for i := 0; i < len(r.gaps); i++ {
		earlier := &r.gaps[i]
		at := slices.IndexFunc(r.gaps[i+1:], func(g flow.Gap) bool { return g.Cause == earlier.Cause })
		if at < 0 {
			continue
		}
		later := r.gaps[i+1+at]
		apart := later.From.Sub(earlier.To)
		if apart <= 0 || apart < time.Minute && earlier.Cause != flow.NotRecording || len(r.gaps) > mostGaps {
			if earlier.Lost += later.Lost; later.To.After(earlier.To) {
				earlier.To = later.To
			}
			r.gaps, news = slices.Delete(r.gaps, i+1+at, i+2+at), Counts
		}
	}
	r.Tell(news)
}

// Load adds what an earlier operator stored.
func (r *Recorder) Load(stored flow.Node) {
	r.Began(stored.Since)
	for _, gap := range stored.Gaps {
		r.Gap(gap)
	}
	for _, old := range stored.Records {
		k := key{old.Kind, old.Verdict, old.Side}
		e := r.records[k]
		if e == nil {
			e = r.insert(k, old.First)
		}
		e.Add(&old)
		e.Addresses = e.Addresses[:min(len(e.Addresses), flow.MostAddresses)]
		e.proven = e.proven || old.Verdict == flow.Passed
		e.trusted = e.trusted || old.Needed()
	}
	for _, w := range stored.Workloads {
		if now, known := r.workloads[w.End]; !known || w.Ran.After(now.Ran) {
			r.workloads[w.End] = w
		}
	}
}

// Shed removes that many records, first those that no draft needs, and then the oldest of the workloads that have most.
// So one workload's noise does not cost another its records.
func (r *Recorder) Shed(count int, now time.Time) {
	all := slices.Collect(maps.Values(r.records))
	slices.SortFunc(all, func(a, b *entry) int { return cmp.Or(b.Last.Compare(a.Last), a.Compare(&b.Record)) })
	needed := func(e *entry) bool { return e.Verdict == flow.Passed && !e.Scan && !e.suspect() }
	// rank is a record's place among those of its workload, the newest first, after all that are needed if it is not.
	rank, ranked := make(map[*entry]int, len(all)), map[flow.End]int{}
	for _, e := range all {
		own := e.From
		if e.Side == flow.Ingress {
			own = e.To
		}
		ranked[own]++
		if rank[e] = ranked[own]; !needed(e) && (e.Verdict != flow.Dropped || now.Sub(e.Last) > time.Minute || !r.usedToPass(e.Kind)) {
			rank[e] += len(all)
		}
	}
	slices.SortStableFunc(all, func(a, b *entry) int { return rank[a] - rank[b] })
	gap := flow.Gap{From: now, To: now, Cause: flow.NoRoom}
	for _, e := range all[max(0, len(all)-count):] {
		if r.remove(e.key()); needed(e) {
			gap.Lost++
		}
	}
	if gap.Lost > 0 {
		r.Gap(gap)
	}
}

// Snapshot expires what is old, and returns the rest in a fixed order. It resets the news.
func (r *Recorder) Snapshot(now time.Time) flow.Node {
	r.gaps = slices.DeleteFunc(r.gaps, func(g flow.Gap) bool { return now.Sub(g.To) >= flow.Kept })
	node := flow.Node{Since: r.since, Written: now, Gaps: slices.Clone(r.gaps), Records: make([]flow.Record, 0, len(r.records))}
	var kept []*entry
	used := map[flow.End]bool{}
	for k, e := range r.records {
		if now.Sub(e.Last) >= flow.Kept {
			r.remove(k)
		} else {
			kept, used[e.From], used[e.To] = append(kept, e), true, true
		}
	}
	slices.SortFunc(kept, func(a, b *entry) int { return a.Compare(&b.Record) })
	for _, e := range kept {
		record := e.Record
		record.Suspect = e.suspect() && !e.Scan
		node.Records = append(node.Records, record)
	}
	idle := 0
	for _, w := range slices.SortedFunc(maps.Values(r.workloads), func(a, b flow.Seen) int { return cmp.Or(b.Ran.Compare(a.Ran), a.Compare(b.End)) }) {
		if !used[w.End] {
			// One that ran long ago gives way before the records do.
			if idle++; idle > min(mostIdle, 100+len(kept)) || now.Sub(w.Ran) >= flow.Kept {
				delete(r.workloads, w.End)
				continue
			}
		}
		node.Workloads = append(node.Workloads, w)
	}
	r.news = Nothing
	return node
}

// Fit is a Snapshot, encoded in at most size bytes. It sheds what does not fit.
func (r *Recorder) Fit(size int, now time.Time) []byte {
	for {
		value := r.Snapshot(now).Encode()
		if len(value) <= size || r.Len() == 0 {
			return value
		}
		r.Shed(max(1, r.Len()/10, r.Len()-r.Len()*size/len(value)), now)
	}
}
