// Package history keeps the last versions of each policy beside it, at
// keys.History. The stored format is JSON, in gzip, in base64, which a Nomad
// Variable can hold too.
package history

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/netreap/netreap/pkg/internal/packed"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/store"
)

// Kept is how many versions a log holds.
const Kept = 10

// maxExpanded bounds a decompressed log. It has room for Kept of the largest values that a store takes.
const maxExpanded = 64 << 20

// ErrCorrupt means that the value at a history key is not a log.
var ErrCorrupt = errors.New("the history is unreadable")

// Action says how a version came about.
type Action string

// Each action is the command of that name, but for External: another tool's write.
const (
	Apply    Action = "apply"
	Delete   Action = "delete"
	Rollback Action = "rollback"
	Copy     Action = "copy"
	Migrate  Action = "migrate"
	Undo     Action = "undo"
	External Action = "external"
)

// Version is one state of a policy.
type Version struct {
	Number int       `json:"number"`
	Action Action    `json:"action"`
	Time   time.Time `json:"time,omitzero"`
	Author string    `json:"author,omitempty"`
	Value  []byte    `json:"value,omitempty"`
	// Sum identifies Value, even once it is Trimmed.
	Sum string `json:"sum,omitempty"`
	// Trimmed says that Value was left out, to fit the store.
	Trimmed bool `json:"trimmed,omitempty"`
	// Deleted is the revision that a Delete removed.
	Deleted uint64 `json:"deleted,omitempty"`
	// Key is the policy's key, of which the log's own key has only a hash. Only the newest version has it.
	Key string `json:"key,omitempty"`
	// Missed is when the policy was first seen to be gone, if another tool deleted this version.
	Missed time.Time `json:"missed,omitzero"`
}

// Holds says whether value is this version's.
func (v Version) Holds(value []byte) bool { return v.Action != Delete && v.Sum == Sum(value) }

// Sum identifies a value.
func Sum(value []byte) string {
	digest := sha256.Sum256(value)
	return hex.EncodeToString(digest[:16])
}

// Log is a policy's versions, the oldest first.
type Log []Version

// Add numbers a version and appends it to a copy of the log.
func (l Log) Add(v Version) Log {
	v.Number = 1
	if len(l) > 0 {
		v.Number = l[len(l)-1].Number + 1
	}
	if v.Action != Delete {
		v.Sum = Sum(v.Value)
	}
	return append(slices.Clone(l[max(0, len(l)+1-Kept):]), v)
}

// Knows says whether the log's newest version is current. It is also true for an absent policy, whose revision is 0.
func (l Log) Knows(current store.Entry) bool {
	return current.Revision == 0 || len(l) > 0 && l[len(l)-1].Holds(current.Value)
}

// RecordsDeletion says whether `netreap policy` deleted the policy at that revision or a later one.
func (l Log) RecordsDeletion(revision uint64) bool {
	return slices.ContainsFunc(l, func(v Version) bool { return v.Action == Delete && v.Deleted >= revision })
}

// Observe adds the policy's current value, if another tool wrote it or it was trimmed.
func (l Log) Observe(current store.Entry) Log {
	if !l.Knows(current) {
		return l.Add(Version{Action: External, Value: current.Value})
	}
	if current.Revision != 0 {
		l = slices.Clone(l)
		l[len(l)-1].Value, l[len(l)-1].Trimmed = current.Value, false
	}
	return l
}

// Encoder encodes logs. It keeps its compressor, which costs more to make than to use.
type Encoder struct{ packer packed.Packer[Log] }

// Encode trims values, the oldest first, until the log fits in limit bytes or
// has none left. The newest is trimmed before the second newest, since the
// policy's own key has the newest value too.
func (e *Encoder) Encode(l Log, limit int) []byte {
	l = slices.Clone(l)
	var order []int
	for i := range l {
		order = append(order, i)
	}
	if n := len(order); n >= 2 {
		order[n-2], order[n-1] = order[n-1], order[n-2]
	}
	data := e.packer.Text(l)
	for _, i := range order {
		if len(data) > limit && len(l[i].Value) > 0 {
			l[i].Value, l[i].Trimmed = nil, true
			data = e.packer.Text(l)
		}
	}
	return data
}

// Decode reads what Encode wrote. Its errors are ErrCorrupt.
func Decode(data []byte) (Log, error) {
	l, err := packed.FromText[Log](data, maxExpanded)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	return l, nil
}

// Read returns the log of the policy at key, which may be empty, and the log's own revision.
func Read(ctx context.Context, r store.Getter, key string) (Log, uint64, error) {
	entry, err := r.Get(ctx, keys.History(key))
	if errors.Is(err, store.ErrNotFound) {
		return nil, 0, nil
	}
	var l Log
	if err == nil {
		l, err = Decode(entry.Value)
	}
	if err != nil {
		return nil, entry.Revision, fmt.Errorf("history of %q: %w", key, err)
	}
	return l, entry.Revision, nil
}

// Sanctioned says whether `netreap policy` deleted the policy at key, at
// heldRevision or later, and has not written it since. It is false for an unreadable log.
func Sanctioned(ctx context.Context, r store.Getter, key string, heldRevision uint64) (bool, error) {
	l, _, err := Read(ctx, r, key)
	if errors.Is(err, ErrCorrupt) {
		return false, nil
	}
	if len(l) == 0 {
		return false, err
	}
	return l[len(l)-1:].RecordsDeletion(heldRevision), nil
}

// Tombstone returns the write that replaces the log of key with one that records only the deletion of that revision.
func Tombstone(key string, revision uint64) store.Op {
	return store.Op{Key: keys.History(key), Value: new(packed.Packer[Log]).Text(Log{}.Add(Version{Action: Delete, Deleted: revision}))}
}
