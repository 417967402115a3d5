// Package store is the small part of a key-value store that netreap needs.
// The packages below it implement it for etcd and Consul, and one contract
// test holds both to the comments here.
package store

import (
	"context"
	"errors"
	"time"
)

var (
	// ErrNotFound means that the store said, from a fresh view, that the key does not exist.
	ErrNotFound = errors.New("no such key")
	// ErrDenied means that the credentials lack the right. It says nothing about the key.
	ErrDenied = errors.New("permission denied")
	// ErrConflict means that a condition did not hold, and nothing was written.
	ErrConflict = errors.New("changed by another writer")
	// ErrLeaseLost means that the lease has ended, and nothing was written.
	ErrLeaseLost = errors.New("the lease has ended")
	// ErrFull means that the store is at its quota, and nothing was written. See FullRemedy.
	ErrFull = errors.New("its database is at its quota (NOSPACE), so it takes no writes")
	// ErrSettings marks an error that no retry can cure. The text names the setting.
	ErrSettings = errors.New("wrong setting")
)

// Entry is a key with its value. Revision is that of the key's last write, and never 0.
type Entry struct {
	Key      string
	Value    []byte
	Revision uint64
}

// Update is one step of a watch.
type Update struct {
	// Full says that Entries is all that the credentials can see under the
	// prefix. A key that is missing from it may be hidden, not gone: ask Get.
	Full bool
	// Entries were written, or are everything when Full is set.
	Entries []Entry
	// Deleted are certainly gone. It is empty when Full is set, and shares no key with Entries.
	Deleted []string
	// Revision is at least that of every write and delete that the watch has reported.
	Revision uint64
}

// Condition holds while Key has that Revision. Revision 0 means that the key is absent.
type Condition struct {
	Key      string
	Revision uint64
}

// Op writes or deletes one key. Deleting an absent key is no error.
type Op struct {
	Key    string
	Value  []byte
	Delete bool
}

// Limits bound one transaction: its conditions and ops together, and the
// bytes of their keys and values.
type Limits struct {
	Ops   int
	Bytes int
}

// Getter reads single keys.
type Getter interface {
	// Get reads one key directly: ErrNotFound when absent, ErrDenied when hidden.
	Get(ctx context.Context, key string) (Entry, error)
}

// Reader reads a store. No answer is stale, and no failure reads as "empty".
type Reader interface {
	Getter

	// List returns one consistent view of a prefix, sorted by key, and the
	// view's revision. A prefix that may not be read gives ErrDenied.
	List(ctx context.Context, prefix string) ([]Entry, uint64, error)
}

// Writer changes a store.
type Writer interface {
	// Commit applies all ops if all conditions hold, and otherwise none, with ErrConflict.
	Commit(ctx context.Context, conditions []Condition, ops []Op) error
}

// Store is a connection to etcd or Consul. It is safe for concurrent use.
type Store interface {
	Reader
	Writer

	// Kind is "etcd" or "consul".
	Kind() string
	Limits() Limits
	// Watch reports a Full update, then every change, calling report from one
	// goroutine. After a compaction, a restore or an index reset it reports a
	// Full update again. It returns when ctx ends or the store stops answering.
	Watch(ctx context.Context, prefix string, report func(Update)) error
	// NewLease starts a lease and keeps it alive until Close. ctx bounds only the call.
	NewLease(ctx context.Context, ttl time.Duration) (Lease, error)
	// LockAsAgent takes the lock that a cilium-agent takes for path.
	LockAsAgent(ctx context.Context, path string) (unlock func(), err error)
	Close()
}

// Lease ties keys to the life of this process.
type Lease interface {
	// Put writes a key that vanishes with the lease, taking it over from an earlier lease.
	Put(ctx context.Context, key string, value []byte) error
	// Campaign blocks until this lease leads the election, and returns the leader's
	// writer. That writer commits only while the lease leads: else ErrLeaseLost.
	// It spends one op of Limits on the check.
	Campaign(ctx context.Context, election string, candidate []byte) (Writer, error)
	// Done is closed when the lease has ended or can no longer be shown to live,
	// and when a won election's key is taken away.
	Done() <-chan struct{}
	// Close ends the lease at once: its keys go, and the next candidate leads.
	Close()
}
