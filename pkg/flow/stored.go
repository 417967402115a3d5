package flow

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/netreap/netreap/pkg/internal/packed"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/store"
)

// Keys names the keys of one cluster's records.
type Keys keys.Cluster

// Nodes holds each node's Node, by its name.
func (k Keys) Nodes() string { return keys.Cluster(k).Flows() + "nodes/" }

// Plan holds the leader's Plan.
func (k Keys) Plan() string { return keys.Cluster(k).Flows() + "plan" }

// The bounds of the records in the kvstore.
const (
	// NodeBytes bounds one node's value, and ClusterBytes those of all present nodes. Departed ones have as much again.
	NodeBytes    = 128 << 10
	ClusterBytes = 32 << 20
	// NodeBytesAnHour and ClusterBytesAnHour bound what is written, which etcd keeps until it compacts.
	NodeBytesAnHour    = 8 << 20
	ClusterBytesAnHour = 256 << 20
	// mostExpanded bounds a node's value once it is unzipped. It is well above what a node keeps.
	mostExpanded = 32 << 20
)

// Plan is how the leader shares the kvstore out.
type Plan struct {
	// Nodes is at least the number of the cluster's nodes.
	Nodes int `json:"nodes"`
	// Forgotten is the time up to which the records of some departed nodes were removed for lack of room.
	Forgotten time.Time `json:"forgotten,omitzero"`
}

// Share is what one node may store, and write in an hour.
func (p Plan) Share() (size, anHour int) {
	nodes := max(1, p.Nodes)
	return min(NodeBytes, ClusterBytes/nodes), min(NodeBytesAnHour, ClusterBytesAnHour/nodes)
}

// ReadPlan gives the zero Plan until a leader has written one.
func ReadPlan(ctx context.Context, kv store.Getter, k Keys) (plan Plan, err error) {
	entry, err := kv.Get(ctx, k.Plan())
	if errors.Is(err, store.ErrNotFound) {
		return plan, nil
	} else if err == nil {
		_ = json.Unmarshal(entry.Value, &plan) // The leader replaces one that is unreadable.
	}
	return plan, err
}

// stored is a Node's format: this JSON, in gzip. Records name their ends by an index into Ends.
type stored struct {
	Since     time.Time      `json:"since"`
	Written   time.Time      `json:"written"`
	Gaps      []Gap          `json:"gaps,omitempty"`
	Workloads []Seen         `json:"workloads,omitempty"`
	Ends      []End          `json:"ends"`
	Records   []storedRecord `json:"records"`
}

type storedRecord struct {
	From     int      `json:"from"`
	To       int      `json:"to"`
	Protocol Protocol `json:"protocol"`
	Verdict  Verdict  `json:"verdict"`
	Side     Side     `json:"side"`
	Port     uint16   `json:"port"`
	Count    uint64   `json:"count"`
	// First is in seconds since 1970. Last is in milliseconds, so that a drop after a change of policy can be told from one just before it.
	First     int64        `json:"first"`
	Last      int64        `json:"last"`
	Lowest    uint16       `json:"lowest,omitempty"`
	Highest   uint16       `json:"highest,omitempty"`
	Addresses []netip.Addr `json:"addresses,omitempty"`
	Scan      bool         `json:"scan,omitempty"`
	Mapped    bool         `json:"mapped,omitempty"`
	Suspect   bool         `json:"suspect,omitempty"`
	Open      bool         `json:"open,omitempty"`
}

// Encode gives the value to store.
func (n Node) Encode() []byte {
	s := stored{Since: n.Since.UTC(), Written: n.Written.UTC(), Gaps: n.Gaps, Workloads: n.Workloads}
	indexes := map[End]int{}
	index := func(e End) int {
		if _, known := indexes[e]; !known {
			indexes[e], s.Ends = len(s.Ends), append(s.Ends, e)
		}
		return indexes[e]
	}
	for _, r := range n.Records {
		if r.Verdict != Dropped {
			r.Last = r.Last.Truncate(time.Second)
		}
		s.Records = append(s.Records, storedRecord{
			index(r.From), index(r.To), r.Protocol, r.Verdict, r.Side, r.Port, r.Count, r.First.Unix(), r.Last.UnixMilli(),
			r.Lowest, r.Highest, r.Addresses, r.Scan, r.Mapped, r.Suspect, r.Open,
		})
	}
	return new(packed.Packer[stored]).Binary(s)
}

// Decode reads what Encode wrote.
func Decode(value []byte) (Node, error) {
	s, err := packed.FromBinary[stored](value, mostExpanded)
	if err != nil {
		return Node{}, fmt.Errorf("its records are unreadable: %w", err)
	}
	n := Node{Since: s.Since, Written: s.Written, Gaps: s.Gaps, Workloads: s.Workloads, Records: make([]Record, len(s.Records))}
	for i, r := range s.Records {
		if min(r.From, r.To) < 0 || max(r.From, r.To) >= len(s.Ends) {
			return Node{}, fmt.Errorf("its records are unreadable: record %d names an end that is not listed", i)
		}
		n.Records[i] = Record{
			Kind{s.Ends[r.From], s.Ends[r.To], r.Protocol, r.Port, r.Scan, r.Mapped}, r.Verdict, r.Side, r.Count,
			time.Unix(r.First, 0).UTC(), time.UnixMilli(r.Last).UTC(), r.Lowest, r.Highest, r.Addresses, r.Suspect, r.Open,
		}
	}
	return n, nil
}
