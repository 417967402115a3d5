package flow

import (
	"maps"
	"net/netip"
	"slices"
	"time"
)

// Merge makes one record of each kind and verdict, in a fixed order, of those that have not expired.
//
// A connection between two nodes is seen on both. It counts once, and the destination has the last word on its verdict.
func Merge(nodes map[string]Node, now time.Time) []*Record {
	var all []*Record
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		for _, r := range nodes[name].Records {
			if now.Sub(r.Last) < Kept {
				all = append(all, &r)
			}
		}
	}
	nameAddresses(all)
	slices.SortStableFunc(all, (*Record).Compare)
	merged := make([]*Record, 0, len(all))
	for len(all) > 0 {
		same := 1
		for same < len(all) && all[same].Kind == all[0].Kind {
			same++
		}
		merged, all = append(merged, mergeKind(all[:same])...), all[same:]
	}
	return merged
}

// nameAddresses gives an address the name under which the same workload has also reached it.
func nameAddresses(all []*Record) {
	type use struct {
		from    End
		address netip.Addr
	}
	names := map[use]string{}
	for _, r := range all {
		for _, address := range r.Addresses {
			names[use{r.From, address}] = max(names[use{r.From, address}], r.To.Name)
		}
	}
	for _, r := range all {
		if r.To.Address.IsValid() && !r.Suspect && r.Verdict != Unanswered {
			if name := names[use{r.From, r.To.Address}]; name != "" {
				r.To, r.Addresses = End{Class: Outside, Name: name}, []netip.Addr{r.To.Address}
			}
		}
	}
}

// mergeKind merges the records of one kind into at most four: passed, dropped at the source, dropped at the destination, and unanswered.
func mergeKind(records []*Record) (merged []*Record) {
	sum := func(verdict Verdict, side Side) (total *Record) {
		for _, r := range records {
			if r.Verdict != verdict || r.Side != side {
				continue
			}
			if total == nil {
				total = r
			} else {
				total.Add(r)
			}
		}
		return total
	}
	// once joins what both ends saw of the same connections, so it takes the larger count and not the sum.
	once := func(left, arrived *Record) *Record {
		if left == nil {
			left, arrived = arrived, nil
		}
		if arrived != nil {
			count := max(left.Count, arrived.Count)
			left.Add(arrived)
			left.Count = count
		}
		if left != nil {
			left.Side = ""
		}
		return left
	}
	kept, refused := sum(Dropped, Egress), sum(Dropped, Ingress)
	left, arrived := sum(Passed, Egress), sum(Passed, Ingress)
	unanswered := once(sum(Unanswered, Egress), sum(Unanswered, Ingress))
	// Only TCP shows the source's node that the destination took the connection.
	if left != nil && refused != nil && left.Protocol != TCP {
		left = nil
	}
	passed := once(left, arrived)
	if passed != nil || refused != nil {
		unanswered = nil
	}
	for _, r := range []*Record{passed, kept, refused, unanswered} {
		if r != nil {
			slices.SortFunc(r.Addresses, netip.Addr.Compare)
			merged = append(merged, r)
		}
	}
	return merged
}

// Passing is an index of the Needed records, by which a drop is matched with connections of its kind that passed.
type Passing struct {
	byKind map[Kind]*Record
}

// NewPassing indexes records that Merge has made.
func NewPassing(records []*Record) Passing {
	p := Passing{map[Kind]*Record{}}
	p.Add(records)
	return p
}

// Add indexes more records. A kind that is known already keeps its record.
func (p Passing) Add(records []*Record) {
	for _, r := range records {
		if !r.Needed() {
			continue
		}
		for _, kind := range r.aliases() {
			if p.byKind[kind] == nil {
				p.byKind[kind] = r
			}
		}
	}
}

// aliases are the kinds as which the same connections may be seen: a name is not always known.
func (r *Record) aliases() []Kind {
	kind := r.Kind
	kind.Mapped = false
	kinds := []Kind{kind}
	for _, address := range r.Addresses {
		kind.To = End{Class: Outside, Address: address}
		kinds = append(kinds, kind)
	}
	return kinds
}

// Find returns a record of passed connections that covers the dropped ones, or nil.
func (p Passing) Find(dropped *Record) *Record {
	kinds := dropped.aliases()
	crowd := kinds[0]
	for _, end := range []*End{&crowd.From, &crowd.To} {
		if end.Class == Outside {
			*end = Crowd
		}
	}
	lowest, highest := dropped.Ports()
	for _, kind := range append(kinds, crowd) {
		if r := p.byKind[kind]; r != nil {
			return r
		}
		kind.Port, kind.Scan = 0, false
		if r := p.byKind[kind]; r != nil && r.Lowest <= lowest && highest <= r.Highest {
			return r
		}
	}
	return nil
}
