package store

import (
	"context"
	"errors"
	"math"
)

// FullRemedy tells the user how to recover from ErrFull. Only etcd has a quota.
const FullRemedy = "run `etcdctl compact REVISION`, `etcdctl defrag --cluster` and `etcdctl alarm disarm`; " +
	"then give etcd --auto-compaction-retention, or a larger --quota-backend-bytes"

// CheckRoom returns an ErrFull if s is a store at its quota, and otherwise nil. Such a store
// still answers reads, with reports that no node can bring up to date.
//
// It asks for a write whose condition cannot hold. etcd looks at its quota before the
// condition and the caller's rights, so nothing is written and no right is needed.
func CheckRoom(ctx context.Context, s Reader) error {
	const key = "netreap/"
	if w, writes := s.(Store); writes && w.Kind() == "etcd" {
		if err := w.Commit(ctx, []Condition{{Key: key, Revision: math.MaxInt64}}, []Op{{Key: key}}); errors.Is(err, ErrFull) {
			return err
		}
	}
	return nil
}
