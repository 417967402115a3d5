package record

import (
	"time"

	"github.com/netreap/netreap/pkg/flow"
)

const (
	// A scan is scanWidth new ports or outside addresses within scanTime that gave no answer,
	// or mostPorts new ports of any sort. It lasts until scanTime has passed without another.
	scanWidth = 64
	scanTime  = time.Minute
	// mostPorts bounds the passed records between two ends, and mostAddresses and mostNames those of a workload's port with the outside.
	mostPorts     = 256
	mostAddresses = 64
	mostNames     = 256
	// A kind that is seen in spareSeconds different seconds is not folded into a scan, and one seen in trustSeconds is no part of it.
	spareSeconds = 3
	trustSeconds = 10
)

// fan is the kinds that differ only in their port, or those of a workload with all outside addresses.
type fan struct {
	// fresh counts the new kinds since began, and unproven those of them with no answer.
	began           time.Time
	fresh, unproven int
	// until is the end of a scan.
	until time.Time
}

// crowded is the key with its outside end made the Crowd.
func (k key) crowded() key {
	for _, end := range []*flow.End{&k.From, &k.To} {
		if end.Class == flow.Outside {
			*end = flow.Crowd
		}
	}
	return k
}

func (k key) hasAddress() bool { return k.From.Address.IsValid() || k.To.Address.IsValid() }

// ports names the fan of the kinds between the same ends.
func (k key) ports() key { return key{Kind: flow.Kind{From: k.From, To: k.To}, side: k.side} }

// addresses names the fan of a workload's kinds with outside addresses. Scan is set only to keep this key apart from that of the Crowd's ports.
func (k key) addresses() key {
	fan := k.crowded().ports()
	fan.Scan = true
	return fan
}

// peers names the passed records of one port with outside addresses, or those with outside names.
func (k key) peers() key {
	peers := k.crowded()
	peers.Scan = k.hasAddress()
	return peers
}

func (r *Recorder) widen(k key, by int) {
	if k.verdict != flow.Passed {
		return
	}
	for _, counted := range []key{k.ports(), k.peers()} {
		if r.breadth[counted] += by; r.breadth[counted] == 0 {
			delete(r.breadth, counted)
		}
	}
}

func (r *Recorder) scanning(name key, now time.Time) bool {
	f := r.fans[name]
	return f != nil && now.Before(f.until)
}

// fold gives the key under which a new kind is recorded: its own, or one for many addresses or many ports.
func (r *Recorder) fold(k key, proven bool, now time.Time) key {
	if k.verdict == flow.Dropped && r.usedToPass(k.Kind) {
		return k
	}
	if crowd := k.crowded(); crowd != k {
		most := mostNames
		if k.hasAddress() {
			most = mostAddresses
		}
		switch {
		case k.hasAddress() && !proven && r.spread(k.addresses(), false, now):
			k = crowd
		case k.hasAddress() && r.usedToPass(crowd.Kind), k.verdict == flow.Passed && r.breadth[k.peers()] >= most:
			k = crowd
		}
		if k == crowd && k.verdict == flow.Passed && !proven {
			k.verdict = flow.Unanswered
		}
		if r.records[k] != nil {
			return k
		}
	}
	full := k.verdict == flow.Passed && r.breadth[k.ports()] >= mostPorts
	scan := r.scanning(k.ports(), now)
	if !full || scan && !proven {
		scan = r.spread(k.ports(), proven, now)
	}
	if !k.Protocol.IsICMP() && (full || scan && !proven) {
		k.Port, k.Scan, k.Mapped = 0, scan, false
	}
	return k
}

// spread counts a new kind in a fan, and says whether that is scanning.
func (r *Recorder) spread(name key, proven bool, now time.Time) bool {
	f := r.fans[name]
	if f == nil {
		if len(r.fans) >= MostRecords {
			return false
		}
		f = &fan{}
		r.fans[name] = f
	}
	if now.Before(f.until) {
		if !proven {
			f.until = now.Add(scanTime)
		}
		return true
	}
	if now.Sub(f.began) >= scanTime {
		*f = fan{began: now}
	}
	if f.fresh++; !proven {
		f.unproven++
	}
	if f.unproven < scanWidth && f.fresh < mostPorts {
		return false
	}
	f.until = now.Add(scanTime)
	r.foldScan(name, now)
	return true
}

// foldScan deals with the kinds that a scan made before it was known for one. Those that were answered stay, as suspects.
func (r *Recorder) foldScan(name key, now time.Time) {
	var folded []*entry
	for k, e := range r.records {
		inFan := k.ports() == name && k.Port != 0 && !k.Protocol.IsICMP() || k.hasAddress() && k.addresses() == name
		switch {
		case !inFan || e.trusted || k.verdict == flow.Dropped && r.usedToPass(k.Kind):
		case !e.proven && e.seconds < spareSeconds && now.Sub(e.First) < 2*scanTime:
			folded = append(folded, e)
			r.remove(k)
		case k.ports() == name || k.side == flow.Egress:
			e.doubtful = time.Time{}
		}
	}
	for _, e := range folded {
		k := e.key()
		if k.ports() == name {
			k.Port, k.Scan, k.Mapped = 0, true, false
		} else {
			if k = k.crowded(); k.verdict == flow.Passed {
				k.verdict = flow.Unanswered
			}
			if r.records[k] == nil {
				k = r.fold(k, false, now)
			}
		}
		into := r.records[k]
		if into == nil {
			into = r.insert(k, e.First)
		}
		into.Add(&e.Record)
	}
	r.Tell(Kinds)
}

// weigh takes a sighting as evidence that its kind is no part of a scan.
// Outside clients are many parties, so one of them is no suspect for what the others do.
func (r *Recorder) weigh(e *entry, s *Sighting) {
	if e.trusted {
		return
	}
	suspect, k := e.suspect(), e.key()
	if e.seconds == 0 || s.Time.Unix() != e.Last.Unix() {
		e.seconds++
	}
	scan := r.scanning(k.ports(), s.Time) || k.side == flow.Egress && k.hasAddress() && r.scanning(k.addresses(), s.Time)
	if !scan && e.doubtful.IsZero() {
		e.doubtful = s.Time
	}
	if e.trusted = e.seconds >= trustSeconds || s.Sign == Open && !scan; suspect && !e.suspect() {
		r.Tell(Kinds)
	}
}

func (e *entry) suspect() bool { return e.Verdict == flow.Passed && !e.trusted && e.doubtful.IsZero() }

// calm forgets the fans that are quiet, and trusts the kinds that no scan has followed.
func (r *Recorder) calm(now time.Time) {
	for name, f := range r.fans {
		if now.Sub(f.began) >= scanTime && !now.Before(f.until) {
			delete(r.fans, name)
		}
	}
	for _, e := range r.records {
		switch {
		case e.trusted:
		case !e.doubtful.IsZero():
			e.trusted = e.Verdict == flow.Passed && now.Sub(e.doubtful) >= scanTime
		case now.Sub(e.Last) >= scanTime:
			e.seconds = 0
		}
	}
}
