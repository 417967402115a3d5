package changelog

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// Checkpoint is how far a source's writes are in the log. From it the next leader finds those that nobody saw.
type Checkpoint struct {
	Prefix   string `json:"prefix"`
	Revision uint64 `json:"revision"`
	Policies int    `json:"policies"`
}

// Observer turns a watch on one source into entries.
type Observer struct {
	source ledger.Source
	// from is nil for a source that no leader has watched.
	from *Checkpoint
	// sums has each policy's Sum as a number, by its key less the source's prefix. It is nil until the first update.
	sums     map[string]uint64
	revision uint64
	pending  map[Place]*Entry
}

// NewObserver takes the last leader's checkpoint, which may be the zero one.
func NewObserver(source ledger.Source, from Checkpoint) *Observer {
	o := &Observer{source: source, pending: map[Place]*Entry{}}
	if from.Prefix == source.Prefix {
		o.from = &from
	}
	return o
}

// Checkpoint returns how far the observer has read, or false before the first update.
func (o *Observer) Checkpoint() (Checkpoint, bool) {
	return Checkpoint{o.source.Prefix, o.revision, len(o.sums)}, o.sums != nil
}

// Take notes the writes in one update of the watch.
func (o *Observer) Take(update store.Update, now time.Time) {
	first, listed := o.sums == nil, map[string]bool{}
	if first {
		o.sums = make(map[string]uint64, len(update.Entries))
	}
	for _, entry := range update.Entries {
		if _, isPolicy := o.source.Identify(entry); !isPolicy {
			continue
		}
		name, sum := strings.Clone(strings.TrimPrefix(entry.Key, o.source.Prefix)), Sum(o.valueOf(entry))
		number, _ := strconv.ParseUint(sum, 16, 64) // Sum gives 16 hex digits.
		switch before, existed := o.sums[name]; {
		case first && o.from != nil && entry.Revision > o.from.Revision:
			o.touch(name, Written, sum, now).Late = true
		case first:
		case !existed:
			o.touch(name, Created, sum, now)
		case before != number:
			o.touch(name, Updated, sum, now)
		}
		if o.sums[name], o.revision = number, max(o.revision, entry.Revision); update.Full && !first {
			listed[name] = true
		}
	}
	if first && o.from != nil && o.from.Policies > len(o.sums) {
		e := o.entry(o.place(""), now)
		e.Late, e.More = true, o.from.Policies-len(o.sums)
	}
	var gone []string
	for _, key := range update.Deleted {
		gone = append(gone, strings.TrimPrefix(key, o.source.Prefix))
	}
	if update.Full && !first {
		gone = slices.DeleteFunc(slices.Sorted(maps.Keys(o.sums)), func(name string) bool { return listed[name] })
	}
	for _, name := range gone {
		if _, existed := o.sums[name]; existed {
			delete(o.sums, name)
			o.touch(name, Deleted, "", now)
		}
	}
}

// valueOf is the policy as its author stored it.
func (o *Observer) valueOf(entry store.Entry) []byte {
	var variable report.Variable
	if o.source.Name == report.SourceVariables && json.Unmarshal(entry.Value, &variable) == nil {
		return []byte(variable.Policy)
	}
	return entry.Value
}

func (o *Observer) place(namespace string) Place {
	switch o.source.Name {
	case report.SourceKey:
		return Place{}
	case report.SourceVariables:
		return Place{keys.Folder(keys.Policies), cmp.Or(namespace, "*")}
	}
	return Place{Prefix: o.source.Prefix}
}

func (o *Observer) touch(name string, verb Verb, sum string, now time.Time) *Entry {
	var namespace string
	switch o.source.Name {
	case report.SourceKey:
		name, _ = o.source.Identify(store.Entry{Key: o.source.Prefix})
	case report.SourceVariables:
		namespace, name, _ = strings.Cut(name, "/")
	}
	e := o.entry(o.place(namespace), now)
	e.Policies = append(e.Policies, Touch{Name: name, Verb: verb, Is: sum})
	return e
}

func (o *Observer) entry(place Place, now time.Time) *Entry {
	if o.pending[place] == nil {
		o.pending[place] = &Entry{Time: now.UTC(), Action: history.External, Place: place, Policies: []Touch{}}
	}
	return o.pending[place]
}

// Drain returns the entries of all that it has taken since the last call, one for each place.
func (o *Observer) Drain() (entries []Entry) {
	for _, e := range o.pending {
		entries = append(entries, *e)
	}
	clear(o.pending)
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Namespace, b.Namespace) })
	return entries
}
