package service

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/store"
)

// Feed is the instances of one service, as a watch on their folder reports them. Its methods return a new Feed.
//
// A write that the watch reports is believed at once. A fresh list is not, since the kvstore may have been wiped or restored.
// Nor is the deletion of a key that lists instances, since netreap empties a key before it deletes it. The nodes put their
// keys right within seconds, and until then what was known before is the better guess.
type Feed struct {
	// Read says that the kvstore has answered. Doubts says that a part of its answer is not believed until Settle is called.
	Read, Doubts bool

	revision uint64
	byNode   map[string]nodeFeed
}

type nodeFeed struct {
	// believed and stored differ while the kvstore is doubted.
	believed, stored []Instance
	// missing says that the node's key has gone, which may also mean that its instances have ended.
	missing bool
}

// NewFeed starts with what an earlier operator knew.
func NewFeed(instances []Instance) Feed {
	f := Feed{byNode: map[string]nodeFeed{}}
	for _, i := range instances {
		f.byNode[i.Node] = nodeFeed{believed: append(f.byNode[i.Node].believed, i)}
	}
	return f
}

// Apply takes a step of the watch on folder. A key that cannot be read changes nothing.
func (f Feed) Apply(folder string, update store.Update) Feed {
	next := Feed{Read: true, revision: update.Revision, byNode: make(map[string]nodeFeed, len(f.byNode))}
	for node, known := range f.byNode {
		if update.Full {
			known = nodeFeed{believed: known.believed, missing: true}
		}
		next.byNode[node] = known
	}
	for _, key := range update.Deleted {
		node := strings.TrimPrefix(key, folder)
		if believed := next.byNode[node].believed; len(believed) > 0 {
			next.byNode[node] = nodeFeed{believed: believed, missing: true}
		} else {
			delete(next.byNode, node)
		}
	}
	for _, entry := range update.Entries {
		node := strings.TrimPrefix(entry.Key, folder)
		var stored []Instance
		switch believed := f.byNode[node].believed; {
		case json.Unmarshal(entry.Value, &stored) != nil:
			next.byNode[node] = nodeFeed{believed: believed, stored: believed}
		case update.Full && entry.Revision <= f.revision:
			// The watch has already passed this revision, so if the value differs, the kvstore has been restored.
			next.byNode[node] = nodeFeed{believed: believed, stored: stored}
		default:
			next.byNode[node] = nodeFeed{believed: stored, stored: stored}
		}
	}
	next.Doubts = slices.ContainsFunc(slices.Collect(maps.Values(next.byNode)), func(n nodeFeed) bool { return !slices.Equal(n.believed, n.stored) })
	return next
}

// Settle ends the doubts, and believes what the kvstore has.
func (f Feed) Settle() Feed {
	next := Feed{Read: f.Read, revision: f.revision, byNode: map[string]nodeFeed{}}
	for node, known := range f.byNode {
		if len(known.stored) > 0 {
			next.byNode[node] = nodeFeed{believed: known.stored, stored: known.stored}
		}
	}
	return next
}

// Instances lists those that are believed. If a node's key is missing, its instances keep
// their connections, and get new ones only if no other instance is healthy.
func (f Feed) Instances() (all []Instance) {
	var missing []Instance
	for _, known := range f.byNode {
		if known.missing {
			missing = append(missing, known.believed...)
		} else {
			all = append(all, known.believed...)
		}
	}
	others := slices.ContainsFunc(all, func(i Instance) bool { return i.Health == Healthy })
	for _, i := range missing {
		if others {
			i.Health, i.Why = Stopping, "the kvstore no longer lists it"
		}
		all = append(all, i)
	}
	return all
}
