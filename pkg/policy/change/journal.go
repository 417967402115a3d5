// Package change makes several writes to a store count as one. A writer lists
// them in a journal before the first, and strikes them out after the last.
// Readers leave the listed policies as they were until then.
//
// In etcd and Consul the journal is the value of the policies' folder key, such
// as "netreap/policies/v1/". The watch on the policies thus brings it in order
// with them, it needs no further right, and readers that know no journal take it
// for a folder. Its JSON is a stored format.
package change

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Journal lists the changes that have begun and not ended.
type Journal struct {
	Open []Change `json:"open"`
}

// Change is one run of a writer.
type Change struct {
	ID     string    `json:"id"`
	Author string    `json:"author,omitempty"`
	Time   time.Time `json:"time,omitzero"`
	Writes Writes    `json:"writes,omitempty"`
	// Unlisted says that the writes did not fit in the journal, so that any write may be one of them.
	Unlisted bool `json:"unlisted,omitempty"`
	// Scope identifies the names that an unlisted change decides, so that a second run knows it for its own.
	Scope uint32 `json:"scope,omitempty"`
}

func (c Change) String() string {
	return fmt.Sprintf("the change that %s began at %s", c.Author, c.Time.UTC().Format(time.RFC3339))
}

// Write identifies a policy's name, in its upper half, and what is stored under it, in its lower.
type Write uint64

// Put is the write that stores value as the policy of that name, which is its key less the folder.
func Put(name string, value []byte) Write { return Delete(name) | Write(hash(value)|1) }

// Delete is the write that removes the policy of that name.
func Delete(name string) Write { return Write(hash([]byte(name))) << 32 }

func hash(data []byte) uint32 {
	sum := sha256.Sum256(data)
	return binary.BigEndian.Uint32(sum[:])
}

// removal is the write that deletes the same policy, and so stands for its name.
func (w Write) removal() Write { return w >> 32 << 32 }

// Writes is sorted. It is stored as eight bytes a write, in base64.
type Writes []Write

const writeSize = 8

// MarshalText implements encoding.TextMarshaler.
func (ws Writes) MarshalText() ([]byte, error) {
	packed := make([]byte, 0, writeSize*len(ws))
	for _, w := range ws {
		packed = binary.BigEndian.AppendUint64(packed, uint64(w))
	}
	return base64.StdEncoding.AppendEncode(nil, packed), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (ws *Writes) UnmarshalText(text []byte) error {
	packed, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil || len(packed)%writeSize != 0 {
		return errors.New("the list of writes is damaged")
	}
	for w := range slices.Chunk(packed, writeSize) {
		*ws = append(*ws, Write(binary.BigEndian.Uint64(w)))
	}
	slices.Sort(*ws)
	return nil
}

// Decode reads a journal. Any other value lists no change: other tools write folder keys too.
func Decode(value []byte) Journal {
	var j Journal
	if json.Unmarshal(value, &j) != nil {
		return Journal{}
	}
	return j
}

// Find returns the open change that a write is part of.
func (j Journal) Find(w Write) (Change, bool) {
	for _, c := range j.Open {
		if _, listed := slices.BinarySearch(c.Writes, w); listed || c.Unlisted {
			return c, true
		}
	}
	return Change{}, false
}
