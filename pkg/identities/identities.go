// Package identities reads Cilium's identity allocator in the kvstore:
//
//	id/<number>            the identity's labels (in base64 on Consul)
//	value/<labels>/<node>  the number, leased, for each node that uses it
//	locks/<labels>         held by a node while it starts to use it
package identities

import (
	"cmp"
	"context"
	"encoding/base64"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/cilium/cilium/pkg/kvstore"

	"github.com/netreap/netreap/pkg/store"
)

const (
	base   = "cilium/state/identities/v1"
	ids    = base + "/id/"
	values = base + "/value/"
	// Locks is the prefix of the allocator's locks.
	Locks = base + "/locks/"
)

// Snapshot is the allocator at one moment.
type Snapshot struct {
	// Identities are the keys under id/.
	Identities []store.Entry
	users      []store.Entry
	encoded    bool
}

// Read takes a snapshot of a kvstore of that kind.
func Read(ctx context.Context, r store.Reader, kind string) (Snapshot, error) {
	entries, _, err := r.List(ctx, base+"/")
	s := Snapshot{encoded: kind == "consul"}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Key, ids) {
			s.Identities = append(s.Identities, entry)
		} else if strings.HasPrefix(entry.Key, values) {
			s.users = append(s.users, entry)
		}
	}
	return s, err
}

// Labels are those of one of the Identities, as "source:key=value".
func (s Snapshot) Labels(identity store.Entry) []string {
	key := identity.Value
	if decoded, err := base64.URLEncoding.DecodeString(string(key)); s.encoded && err == nil {
		key = decoded
	}
	return strings.FieldsFunc(string(key), func(r rune) bool { return r == ';' })
}

// LockPath is the lock that an agent holds while it starts to use the identity.
func LockPath(identity store.Entry) string { return kvstore.JoinKey(Locks, string(identity.Value)) }

// InUse asks the store whether any node uses the identity.
func InUse(ctx context.Context, r store.Reader, identity store.Entry) (bool, error) {
	// Older agents clean "." and ".." out of the labels in a key, and newer ones do not.
	labels := string(identity.Value)
	for _, folder := range slices.Compact([]string{kvstore.JoinKey(values, labels), path.Join(values, labels)}) {
		users, _, err := r.List(ctx, folder+"/")
		if err != nil || slices.ContainsFunc(users, func(user store.Entry) bool { return string(user.Value) == path.Base(identity.Key) }) {
			return true, err
		}
	}
	return false, nil
}

// MetaKey is a meta key with what it costs.
type MetaKey struct {
	Key string `json:"key"`
	// Extra counts its values beyond the first in each task group: each is one more identity.
	Extra int `json:"extra"`
	// Values counts its different values.
	Values int `json:"values"`
}

// CostlyMeta ranks the meta keys that give one task group several identities.
func (s Snapshot) CostlyMeta() []MetaKey {
	type use struct{ key, group string }
	seen := map[use]map[string]bool{}
	for _, identity := range s.Identities {
		var group string
		var meta []string
		for _, label := range s.Labels(identity) {
			if entry, ok := strings.CutPrefix(label, "nomad:"); ok {
				meta = append(meta, entry)
			} else {
				group += label + ";"
			}
		}
		for _, entry := range meta {
			key, value, _ := strings.Cut(entry, "=")
			if seen[use{key, group}] == nil {
				seen[use{key, group}] = map[string]bool{}
			}
			seen[use{key, group}][value] = true
		}
	}
	costs := map[string]MetaKey{}
	for u, values := range seen {
		if len(values) > 1 {
			costs[u.key] = MetaKey{Key: u.key, Extra: costs[u.key].Extra + len(values) - 1, Values: costs[u.key].Values + len(values)}
		}
	}
	return slices.SortedFunc(maps.Values(costs), func(a, b MetaKey) int {
		return cmp.Or(cmp.Compare(b.Extra, a.Extra), cmp.Compare(a.Key, b.Key))
	})
}
