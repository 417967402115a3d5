package catalog

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/printable"
	"github.com/netreap/netreap/pkg/store"
)

// roomForKeys is how many bytes of a transaction a history leaves free for the keys.
const roomForKeys = 1 << 10

// opsPerEdit counts the condition, the write and the history.
const opsPerEdit = 3

// writer writes edits with their history.
type writer struct {
	*Policies
	// stamp is the action, time and author of each new version.
	stamp history.Version
	// noHistory is set when the credentials may not touch the history. It is then not kept.
	noHistory bool
	// mayHaveWritten is set by a write to a policy that the store did not clearly refuse.
	mayHaveWritten atomic.Bool

	mu      sync.Mutex
	encoder history.Encoder
}

// batch is edits that are written at the same time: in one transaction with
// their records in the history, or each alone if it has no records.
type batch struct {
	edits   []*Edit
	records []store.Op
}

// isAtomic says whether readers see all the batches' edits at once.
func isAtomic(batches []batch) bool {
	return len(batches) == 0 || len(batches) == 1 && (len(batches[0].edits) == 1 || batches[0].records != nil)
}

// split fits edits into the store's limits. It keeps every addition ahead of the first removal.
func (w *writer) split(ctx context.Context, edits []*Edit) ([]batch, error) {
	var batches []batch
	if w.IsVariables() {
		removals := slices.IndexFunc(edits, func(e *Edit) bool { return e.Verb == Deleted })
		if removals < 0 {
			removals = len(edits)
		}
		for _, phase := range [][]*Edit{edits[:removals], edits[removals:]} {
			for some := range slices.Chunk(phase, parallelRequests) {
				batches = append(batches, batch{edits: some})
			}
		}
		return batches, nil
	}
	names := make([]string, len(edits))
	for i, e := range edits {
		names[i] = path.Base(keys.History(w.Prefix + e.Name))
	}
	logs, err := w.read(ctx, keys.Histories, names)
	if err := w.allowNoHistory(err); err != nil {
		return nil, err
	}
	limits, size := w.Store.Limits(), 0
	for i, e := range edits {
		// An unreadable history starts afresh.
		log, _ := history.Decode(logs[names[i]].Value)
		record := w.record(e, log.Observe(e.old).Add(w.version(e)))
		need := 2*len(w.Prefix+e.Name) + len(e.Value) + len(record.Key) + len(record.Value)
		if i == 0 || size+need > limits.Bytes || opsPerEdit*(len(batches[len(batches)-1].edits)+1) > limits.Ops {
			batches, size = append(batches, batch{}), 0
		}
		last := &batches[len(batches)-1]
		if last.edits, size = append(last.edits, e), size+need; need <= limits.Bytes {
			last.records = append(last.records, record)
		}
	}
	return batches, nil
}

// write writes a batch, and marks each edit that it has written.
func (w *writer) write(ctx context.Context, b batch) error {
	if b.records != nil {
		return w.transact(ctx, b.edits, b.records)
	}
	return inParallel(ctx, len(b.edits), func(i int) error { return w.writeAlone(ctx, b.edits[i]) })
}

func (w *writer) version(e *Edit) history.Version {
	version := w.stamp
	if version.Value = e.Value; e.Verb == Deleted {
		version.Action, version.Deleted = history.Delete, e.old.Revision
	}
	return version
}

func (w *writer) record(e *Edit, log history.Log) store.Op {
	w.mu.Lock()
	defer w.mu.Unlock()
	return store.Op{Key: keys.History(w.Prefix + e.Name), Value: w.encoder.Encode(log.Of(w.Prefix+e.Name), w.Store.Limits().Bytes-roomForKeys)}
}

// transact writes edits and records in one transaction. The conditions on
// the policies guard their histories too, which were read after them.
func (w *writer) transact(ctx context.Context, edits []*Edit, records []store.Op) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var conditions []store.Condition
	var ops []store.Op
	for _, e := range edits {
		conditions = append(conditions, store.Condition{Key: w.Prefix + e.Name, Revision: e.old.Revision})
		ops = append(ops, store.Op{Key: w.Prefix + e.Name, Value: e.Value, Delete: e.Verb == Deleted})
	}
	// Writes with no records run in parallel, and must not read noHistory without the lock.
	if len(records) > 0 && w.noHistory {
		records = nil
	}
	err := w.Store.Commit(ctx, conditions, append(ops, records...))
	if errors.Is(err, store.ErrDenied) && len(records) > 0 {
		w.noHistory = true
		return w.transact(ctx, edits, nil)
	}
	if errors.Is(err, store.ErrConflict) {
		return fmt.Errorf("%s: %w since this command read it: look with `netreap policy diff`, then run it again", w.overtaken(ctx, edits), store.ErrConflict)
	}
	if !errors.Is(err, store.ErrDenied) {
		w.mayHaveWritten.Store(true)
	}
	for _, e := range edits {
		e.Written = err == nil
	}
	return err
}

// overtaken names the policies whose condition no longer holds.
func (w *writer) overtaken(ctx context.Context, edits []*Edit) string {
	var names []string
	for _, e := range edits {
		if now, err := w.Store.Get(ctx, w.Prefix+e.Name); (err == nil || errors.Is(err, store.ErrNotFound)) && now.Revision != e.old.Revision {
			names = append(names, printable.Text(e.Name))
		}
	}
	if len(names) == 0 {
		return "a policy"
	}
	return strings.Join(names, ", ")
}

// writeAlone writes an edit and its history apart. What is replaced, and a
// removal, are recorded first: nodes look for that record when the key goes.
func (w *writer) writeAlone(ctx context.Context, e *Edit) error {
	if e.Verb == Deleted {
		if err := w.amend(ctx, e, nil, func(log history.Log) history.Log { return log.Observe(e.old).Add(w.version(e)) }); err != nil {
			return err
		}
		return w.transact(ctx, []*Edit{e}, nil)
	}
	known, err := w.readLog(ctx, e)
	if err == nil && !known.Knows(e.old) {
		known, err = nil, w.amend(ctx, e, known, func(log history.Log) history.Log { return log.Observe(e.old) })
	}
	if err = w.allowNoHistory(err); err == nil {
		err = w.transact(ctx, []*Edit{e}, nil)
	}
	if err != nil {
		return err
	}
	return w.amend(ctx, e, known, func(log history.Log) history.Log {
		if log.Knows(e.old) {
			log = log.Observe(e.old)
		}
		return log.Add(w.version(e))
	})
}

type storedLog struct {
	history.Log
	revision uint64
}

// readLog gives an unreadable history as an empty one.
func (w *writer) readLog(ctx context.Context, e *Edit) (*storedLog, error) {
	log, revision, err := history.Read(ctx, w.Store, w.Prefix+e.Name)
	if err != nil && !errors.Is(err, history.ErrCorrupt) {
		return nil, err
	}
	return &storedLog{log, revision}, nil
}

// amend edits a policy's history by compare-and-swap. It starts from log, unless that is nil.
func (w *writer) amend(ctx context.Context, e *Edit, log *storedLog, edit func(history.Log) history.Log) (err error) {
	for ; ; log = nil {
		if log == nil {
			if log, err = w.readLog(ctx, e); err != nil {
				return w.allowNoHistory(err)
			}
		}
		record := w.record(e, edit(log.Log))
		err = w.Store.Commit(ctx, []store.Condition{{Key: record.Key, Revision: log.revision}}, []store.Op{record})
		if !errors.Is(err, store.ErrConflict) {
			return w.allowNoHistory(err)
		}
	}
}

// allowNoHistory lets the work go on when the history is denied.
func (w *writer) allowNoHistory(err error) error {
	if !errors.Is(err, store.ErrDenied) {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.noHistory = true
	return nil
}
