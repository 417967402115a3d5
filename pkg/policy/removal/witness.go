package removal

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"time"

	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policydir"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// Witness keeps on the node's own disk what the stores cannot be trusted to tell
// after an accident: which removals are held, and which kvstore the policies came
// from. It recognises the kvstore by the creation time of the node's registration in it.
type Witness struct {
	note  policydir.Note[storeNote]
	known storeNote
	// unwritten says that the note on disk is behind known.
	unwritten bool
}

// storeNote is a stored format.
type storeNote struct {
	Registered *time.Time `json:"registered"`
	// Held has the revision of each held policy, by ID.
	Held map[string]uint64 `json:"held,omitempty"`
}

// NewWitness reads what was noted in the policy directory. With an error it still works, and knows no store.
func NewWitness(dir string) (w *Witness, err error) {
	w = &Witness{note: policydir.Note[storeNote]{Dir: dir, Name: "netreap.store"}}
	w.known, err = w.note.Read()
	return w, err
}

// Knows says whether a registration that was created at that time is the remembered one.
func (w *Witness) Knows(since time.Time) bool {
	return w.known.Registered != nil && w.known.Registered.Equal(since)
}

// Remember notes that the policies came from the store whose registration was created at that time.
func (w *Witness) Remember(since time.Time) error {
	w.known.Registered, w.unwritten = &since, true
	return w.flush()
}

// flush also makes up for an earlier write that failed.
func (w *Witness) flush() error {
	if !w.unwritten {
		return nil
	}
	err := w.note.Write(w.known)
	w.unwritten = err != nil
	return err
}

// Held says whether a version was held when that was last noted.
func (w *Witness) Held(version policy.Record) bool {
	revision, held := w.known.Held[version.ID]
	return held && revision == version.Revision
}

// RememberHeld notes which of the losses are held, or were before and are still missing.
func (w *Witness) RememberHeld(losses iter.Seq[*Loss]) error {
	held := map[string]uint64{}
	for l := range losses {
		if l.Held || l.HeldBefore {
			held[l.ID] = l.Revision
		}
	}
	if !maps.Equal(held, w.known.Held) {
		w.known.Held, w.unwritten = held, true
	}
	return w.flush()
}

// Identify says whether kv is the remembered kvstore, by the node's registration at key.
func (w *Witness) Identify(ctx context.Context, kv store.Getter, key string) (Store, error) {
	entry, err := kv.Get(ctx, key)
	if errors.Is(err, store.ErrDenied) {
		return Unknown, nil
	} else if err != nil && !errors.Is(err, store.ErrNotFound) {
		return Unknown, fmt.Errorf("checking that the kvstore is the same as before: %w", err)
	}
	var found report.Registration
	registered := err == nil && json.Unmarshal(entry.Value, &found) == nil
	switch {
	case registered && w.Knows(found.Since):
		return Known, nil
	case w.known.Registered != nil:
		return New, nil
	case registered && found.Since.IsZero():
		// An older release, which kept no note, wrote the registration. The store has thus not been wiped since this process began.
		return Known, nil
	}
	return Unknown, nil
}
