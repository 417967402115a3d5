// Package publish keeps one node's instances in the kvstore. The node's operator does so, and the leader while that is away.
//
// Every write is conditional on the node's service.Published, which lists the keys of its instances
// and changes in the same transaction as that list does. So no key is ever left behind.
package publish

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/store"
)

// opsAtOnce is within the limits of etcd and Consul, with room for the conditions.
const opsAtOnce = 50

// Node is what the kvstore has of one node.
type Node struct {
	Record    service.Published
	Instances map[service.Name][]service.Instance
	// Revision is the Record's, or 0 if there is none.
	Revision uint64

	from store.Getter
	keys service.Keys
	name string
}

// Load reads a node's keys. An unreadable one counts as empty, and is replaced by the next Store.
func Load(ctx context.Context, from store.Getter, keys service.Keys, node string) (*Node, error) {
	n := &Node{Instances: map[service.Name][]service.Instance{}, from: from, keys: keys, name: node}
	var err error
	if n.Record, n.Revision, err = get[service.Published](ctx, from, keys.Published(node)); err != nil {
		return nil, err
	}
	for _, name := range n.Record.Services {
		if n.Instances[name], _, err = get[[]service.Instance](ctx, from, keys.Instances(name)+node); err != nil {
			return nil, err
		}
	}
	return n, nil
}

func get[T any](ctx context.Context, from store.Getter, key string) (value T, revision uint64, err error) {
	entry, err := from.Get(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return value, 0, nil
	}
	var read T
	if json.Unmarshal(entry.Value, &read) == nil {
		value = read
	}
	return value, entry.Revision, err
}

// Store writes what differs, and nothing if nothing does. It fills in the record's Services and Edits. After an error, Load again.
// Only the leader gives further conditions, in also, and a write of instances with those counts in Edits.
func (n *Node) Store(ctx context.Context, to store.Writer, record service.Published, want map[service.Name][]service.Instance, also ...store.Condition) error {
	names := slices.AppendSeq(slices.Collect(maps.Keys(want)), maps.Keys(n.Instances))
	slices.SortFunc(names, service.Name.Compare)
	changed := slices.DeleteFunc(slices.Compact(names), func(name service.Name) bool {
		return len(want[name]) > 0 && slices.Equal(want[name], n.Instances[name])
	})
	for first := true; first || len(changed) > 0; first = false {
		batch := changed[:min(len(changed), opsAtOnce)]
		changed = changed[len(batch):]
		var ops []store.Op
		for _, name := range batch {
			op := store.Op{Key: n.keys.Instances(name) + n.name}
			switch {
			case len(want[name]) > 0:
				n.Instances[name], op.Value = want[name], Encode(want[name])
			case len(n.Instances[name]) > 0:
				// The key is emptied first, and deleted by a later write: that is how a service.Feed tells this from an accident.
				n.Instances[name], op.Value, changed = nil, Encode([]service.Instance{}), append(changed, name)
			default:
				delete(n.Instances, name)
				op.Delete = true
			}
			ops = append(ops, op)
		}
		if record.Edits = n.Record.Edits; len(also) > 0 && len(ops) > 0 {
			record.Edits++
		}
		if err := n.commit(ctx, to, record, ops, also); err != nil {
			return fmt.Errorf("publishing the instances of node %s: %w", n.name, err)
		}
	}
	return nil
}

func (n *Node) commit(ctx context.Context, to store.Writer, record service.Published, ops []store.Op, also []store.Condition) error {
	record.Services = slices.SortedFunc(maps.Keys(n.Instances), service.Name.Compare)
	key, value := n.keys.Published(n.name), Encode(record)
	touch := !slices.Equal(value, Encode(n.Record))
	if touch {
		ops = append(ops, store.Op{Key: key, Value: value})
	}
	if len(ops) == 0 {
		return nil
	}
	if err := to.Commit(ctx, append(slices.Clip(also), store.Condition{Key: key, Revision: n.Revision}), ops); err != nil || !touch {
		return err
	}
	entry, err := n.from.Get(ctx, key)
	if err == nil && !slices.Equal(entry.Value, value) {
		return store.ErrConflict
	}
	n.Record, n.Revision = record, entry.Revision
	return err
}

// Record is any value that is stored under service.Keys.
type Record interface {
	service.Range | service.Address | service.Published | service.Resolver | service.Running | []service.Instance | []service.Name
}

// Encode gives a record's stored form.
func Encode[T Record](record T) []byte {
	value, _ := json.Marshal(record) // These hold only types that always encode.
	return value
}
