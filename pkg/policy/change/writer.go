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
func (f Folder) Begin(ctx context.Context, author string, writes []Write) (string, error) {
	c := Change{ID: rand.Text(), Author: author, Time: time.Now().UTC().Truncate(time.Second), Writes: slices.Sorted(slices.Values(writes))}
	return c.ID, f.edit(ctx, func(j *Journal) error {
		j.Open = append(j.Open, c)
		if len(j.encode())+2*len(f.key()) > f.MaxBytes {
			last := &j.Open[len(j.Open)-1]
			last.Writes, last.Unlisted = nil, true
		}
		return nil
	})
}

// End strikes out the change with that ID, if there is one, so that readers take it whole.
//
// decided names the policies that are now stored as the writer wants them,
// whether or not it had to write them. They leave every other change, and such
// a change ends too once it has nothing left to write. That is how a second run
// finishes one that died. Only EndAll ends a change whose writes are unlisted.
func (f Folder) End(ctx context.Context, id string, decided []string) error {
	isDecided := make(map[Write]bool, len(decided))
	for _, name := range decided {
		isDecided[Delete(name)] = true
	}
	return f.edit(ctx, func(j *Journal) error {
		j.Open = slices.DeleteFunc(j.Open, func(c Change) bool { return c.ID == id })
		if len(j.Open) == 0 {
			return nil
		}
		stored, err := f.stored(ctx)
		if err != nil {
			return err
		}
		unwritten := func(w Write) bool { return max(stored[w.removal()], w.removal()) != w }
		for i := range j.Open {
			j.Open[i].Writes = slices.DeleteFunc(j.Open[i].Writes, func(w Write) bool { return isDecided[w.removal()] })
		}
		j.Open = slices.DeleteFunc(j.Open, func(c Change) bool { return !c.Unlisted && !slices.ContainsFunc(c.Writes, unwritten) })
		return nil
	})
}

// EndAll empties the journal. It is for a writer that has decided every policy in the folder.
func (f Folder) EndAll(ctx context.Context) error {
	return f.edit(ctx, func(j *Journal) error { j.Open = nil; return nil })
}

// stored gives the last write of each policy that exists, by its removal.
func (f Folder) stored(ctx context.Context) (map[Write]Write, error) {
	entries, _, err := f.Store.List(ctx, f.Prefix)
	stored := make(map[Write]Write, len(entries))
	for _, entry := range entries {
		if name, ok := keys.PolicyName(f.Prefix, entry.Key, entry.Value); ok {
			stored[Delete(name)] = Put(name, entry.Value)
		}
	}
	return stored, err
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
