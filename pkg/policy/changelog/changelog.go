// Package changelog keeps one entry for each change to any number of policies.
//
// `netreap policy` writes its own entries beside the policies. The leader writes one for every write that it sees,
// whoever made it, and Combine leaves out those that are in the first kind.
package changelog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/internal/packed"
	"github.com/netreap/netreap/pkg/store"
)

const (
	// Kept is how many entries a Ring holds.
	Kept = 500
	// MostMessage bounds a message, in bytes.
	MostMessage = 1000
	// mostBytes bounds a stored entry, where the store allows that much.
	mostBytes    = 256 << 10
	mostExpanded = 16 << 20
)

// Verb says what a change did to one policy. The values are those of catalog.Verb, and Written.
type Verb string

// The verbs.
const (
	Created Verb = "created"
	Updated Verb = "updated"
	Deleted Verb = "deleted"
	// Written is for a policy that was created or updated while no leader watched.
	Written Verb = "written"
)

// Touch is one policy of a change.
type Touch struct {
	Name string `json:"name"`
	Verb Verb   `json:"change"`
	// Was and Is are the Sum of its value before and after, where it had one.
	Was string `json:"was,omitempty"`
	Is  string `json:"is,omitempty"`
}

// Sum identifies a value. It is the beginning of the sum in the policy's history.
func Sum(value []byte) string { return history.Sum(value)[:16] }

// Place is where some policies are: under a Prefix, which for Nomad Variables is in a Namespace.
// For the policy at a single key it is empty, and the policy's name says the key.
type Place struct {
	Prefix    string `json:"prefix,omitempty"`
	Namespace string `json:"namespace,omitempty"`
}

// Entry is one change. Its JSON, in gzip, in base64, is a stored format.
type Entry struct {
	// Number counts the entries of its Ring, from 1.
	Number uint64    `json:"number,omitempty"`
	Time   time.Time `json:"time"`
	// Action is history.External for a write that the leader saw. Time is then when the leader saw it.
	Action  history.Action `json:"action"`
	Author  string         `json:"author,omitempty"`
	Message string         `json:"message,omitempty"`
	// Undoes is the number of the entry that it takes back.
	Undoes uint64 `json:"undoes,omitempty"`
	Place
	Policies []Touch `json:"policies"`
	// More counts the policies that are not listed, since they did not fit or their names are not known.
	More int `json:"more,omitempty"`
	// Unfinished says that its run failed after these writes.
	Unfinished bool `json:"unfinished,omitempty"`
	// Late says that it was made some time before it was seen, while no leader watched.
	Late bool `json:"late,omitempty"`
}

// Store is what a Ring needs.
type Store interface {
	store.Reader
	store.Writer
	Limits() store.Limits
}

// Ring is the last Kept entries, under one folder. Each has the key of its number modulo Kept, so none is ever deleted.
type Ring struct {
	Store  Store
	Folder string
}

func (r Ring) counter() string { return r.Folder + "last" }

func (r Ring) key(number uint64) string {
	return r.Folder + "at-" + strconv.FormatUint(number%Kept, 10)
}

// Append numbers an entry, and stores it.
func (r Ring) Append(ctx context.Context, e Entry) (Entry, error) {
	for e.Number = 0; e.Number == 0; {
		last, err := r.Store.Get(ctx, r.counter())
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return e, err
		}
		number, _ := strconv.ParseUint(string(last.Value), 10, 64) // With no counter, the first is 1.
		take := store.Op{Key: r.counter(), Value: strconv.AppendUint(nil, number+1, 10)}
		if err = r.Store.Commit(ctx, []store.Condition{{Key: take.Key, Revision: last.Revision}}, []store.Op{take}); err == nil {
			e.Number = number + 1
		} else if !errors.Is(err, store.ErrConflict) {
			return e, err
		}
	}
	const roomForKey = 1 << 10
	var packer packed.Packer[Entry]
	value := packer.Text(e)
	for limit := min(mostBytes, r.Store.Limits().Bytes-roomForKey); len(value) > limit && len(e.Policies) > 0; value = packer.Text(e) {
		keep := len(e.Policies) * 3 / 4
		e.Policies, e.More = e.Policies[:keep], e.More+len(e.Policies)-keep
	}
	return e, r.Store.Commit(ctx, nil, []store.Op{{Key: r.key(e.Number), Value: value}})
}

// Read returns the entries, the oldest first. One that is unreadable is an error, which comes with the others.
func (r Ring) Read(ctx context.Context) (entries []Entry, err error) {
	stored, _, err := r.Store.List(ctx, r.Folder+"at-")
	for _, one := range stored {
		if e, fault := packed.FromText[Entry](one.Value, mostExpanded); fault != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w: %w", one.Key, history.ErrCorrupt, fault))
		} else {
			entries = append(entries, e)
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Number, b.Number) })
	return entries, err
}
