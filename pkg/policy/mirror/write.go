package mirror

import (
	"encoding/json"
	"time"

	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// Write changes the mirror of one variable.
type Write struct {
	// Name is "<namespace>/<name>".
	Name string
	// Value is nil for a removal.
	Value []byte
	// Deleted is the mirrored revision that `netreap policy` deleted, or 0. A tombstone tells the nodes so.
	Deleted uint64
}

func (v Variable) write() Write {
	switch v.Found {
	case Gone:
		return Write{Name: v.mirrorName()}
	case Deleted:
		return Write{Name: v.mirrorName(), Deleted: v.Revision}
	default:
		return v.put(report.Variable{ModifyIndex: v.Listed.ModifyIndex, ModifyTime: v.Listed.ModifyTime, Policy: v.Policy})
	}
}

func (v Variable) orphan() Write {
	v.Mirrored.Orphaned = true
	return v.put(v.Mirrored)
}

func (v Variable) put(mirrored report.Variable) Write {
	value, _ := json.Marshal(mirrored) // Numbers and a string always marshal.
	return Write{Name: v.mirrorName(), Value: value}
}

// InJournal is the write as the mirror's journal lists it.
func (w Write) InJournal() change.Write {
	if w.Value == nil {
		return change.Delete(w.Name)
	}
	return change.Put(w.Name, w.Value)
}

// Transactions packs writes into transactions within limits. A tombstone shares one with its
// removal. Removals come last, for the sake of nodes that know no journal: a renamed policy is never absent.
func Transactions(cluster keys.Cluster, writes []Write, limits store.Limits, now time.Time) (all [][]store.Op) {
	var room store.Limits
	add := func(ops ...store.Op) {
		size := 0
		for _, op := range ops {
			size += len(op.Key) + len(op.Value)
		}
		if len(ops) > room.Ops || size > room.Bytes {
			all, room = append(all, nil), limits
		}
		all[len(all)-1] = append(all[len(all)-1], ops...)
		room.Ops, room.Bytes = room.Ops-len(ops), room.Bytes-size
	}
	for _, w := range writes {
		if w.Value != nil {
			add(store.Op{Key: cluster.Mirror() + w.Name, Value: w.Value})
		}
	}
	var encoder history.Encoder
	for _, w := range writes {
		removal := store.Op{Key: cluster.Mirror() + w.Name, Delete: true}
		if w.Deleted != 0 {
			add(removal, store.Op{Key: keys.History(removal.Key), Value: tombstone(&encoder, w.Deleted, now)})
		} else if w.Value == nil {
			add(removal)
		}
	}
	return all
}
