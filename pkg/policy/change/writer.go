package change

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/store"
)

// Store is what a journal needs of etcd, Consul or Nomad Variables.
type Store interface {
	store.Reader
	store.Writer
}

// Folder is the policies under one prefix, with their journal.
type Folder struct {
	Store Store
	// Prefix ends in a slash.
	Prefix string
	// MaxBytes is the most that the store takes in one transaction.
	MaxBytes int
	// Variables says that the store is Nomad Variables, whose journal is at VariablesKey.
	Variables bool
}

// VariablesKey is the journal of the Nomad Variables under prefix, since no
// variable's path ends in a slash. It is never deleted: its index tells a reader
// whether a change began or ended after the reader listed the policies.
func VariablesKey(prefix string) string { return keys.History(prefix) }

func (f Folder) key() string {
	if f.Variables {
		return VariablesKey(f.Prefix)
	}
	return f.Prefix
}

// Read returns the journal and its revision, which is 0 if there is none.
func Read(ctx context.Context, from store.Getter, key string) (Journal, uint64, error) {
	entry, err := from.Get(ctx, key)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return Journal{}, 0, fmt.Errorf("reading the journal of changes: %w", err)
	}
	return Decode(entry.Value), entry.Revision, nil
}

// Journal reads the folder's journal.
func (f Folder) Journal(ctx context.Context) (Journal, error) {
	j, _, err := Read(ctx, f.Store, f.key())
	return j, err
}

// Begin lists writes in the journal, and returns their change's ID for End.
// The ID comes with an error too, since the journal may have been written all the same.
//
// decides are the names that the writer will give to End. Should the writes not
// fit in the journal, a later End with the same names ends the change.
func (f Folder) Begin(ctx context.Context, author string, writes []Write, decides ...string) (string, error) {
	c := Change{ID: rand.Text(), Author: author, Time: time.Now().UTC().Truncate(time.Second), Writes: slices.Sorted(slices.Values(writes))}
	return c.ID, f.edit(ctx, func(j *Journal) error {
		j.Open = append(j.Open, c)
		// A full journal must still have room for unlisted changes.
		if len(j.encode())+2*len(f.key()) > f.MaxBytes-f.MaxBytes/16 {
			last := &j.Open[len(j.Open)-1]
			last.Writes, last.Unlisted, last.Scope = nil, true, scope(decides)
		}
		return nil
	})
}

// End is Finish with only the decided names. It does not check whether another writer has changed those policies since.
func (f Folder) End(ctx context.Context, id string, decided []string) error {
	return f.Finish(ctx, id, Decision{Names: decided})
}

// Finish strikes out the change with that ID, if there is one, so that readers
// take it whole. In the same write it releases the decided policies from every
// other change, which is how a second run finishes one that died.
func (f Folder) Finish(ctx context.Context, id string, d Decision) error {
	return f.edit(ctx, func(j *Journal) error {
		j.Open = slices.DeleteFunc(j.Open, func(c Change) bool { return c.ID == id })
		if len(j.Open) == 0 {
			return nil
		}
		entries, _, err := f.Store.List(ctx, f.Prefix)
		if errors.Is(err, store.ErrDenied) {
			// A writer that cannot judge the other changes must still end its own.
			return nil
		} else if err != nil {
			return err
		}
		*j = j.after(d, ByName(f.Prefix, entries), time.Now())
		return nil
	})
}

// EndAll empties the journal. It is for a writer that has decided every policy in the folder.
func (f Folder) EndAll(ctx context.Context) error {
	return f.edit(ctx, func(j *Journal) error { j.Open = nil; return nil })
}

// ByName picks the policies out of a folder's entries.
func ByName(prefix string, entries []store.Entry) map[string]store.Entry {
	named := make(map[string]store.Entry, len(entries))
	for _, entry := range entries {
		if name, ok := keys.PolicyName(prefix, entry.Key, entry.Value); ok {
			named[name] = entry
		}
	}
	return named
}

// edit changes the journal by compare-and-swap, and writes nothing if it stays the same.
func (f Folder) edit(ctx context.Context, change func(*Journal) error) error {
	for {
		j, revision, err := Read(ctx, f.Store, f.key())
		if err != nil {
			return err
		}
		before := j.encode()
		if err := change(&j); err != nil {
			return err
		}
		op := store.Op{Key: f.key(), Value: j.encode(), Delete: len(j.Open) == 0 && !f.Variables}
		if slices.Equal(before, op.Value) {
			return nil
		}
		switch err := f.Store.Commit(ctx, []store.Condition{{Key: op.Key, Revision: revision}}, []store.Op{op}); {
		case err == nil:
			return nil
		case !errors.Is(err, store.ErrConflict):
			return fmt.Errorf("writing the journal of changes: %w", err)
		}
	}
}

func (j Journal) encode() []byte {
	// A Journal always marshals. The copy makes an empty list the same as none.
	data, _ := json.Marshal(Journal{Open: append([]Change{}, j.Open...)})
	return data
}
