package policy

import (
	"bytes"
	"encoding/json"
	"strings"
)

// Record is one version of a policy that a node has accepted.
type Record struct {
	ID       string // unique among all sources
	Source   string
	Key      string
	Revision uint64
	Legacy   bool            // whether Rules came from ParseLegacy
	Rules    json.RawMessage // untranslated, from Rules.JSON; never changed in place
}

// Equal says whether two records are the same in every field.
func (r Record) Equal(o Record) bool {
	return r.ID == o.ID && r.Source == o.Source && r.Key == o.Key && r.Revision == o.Revision && r.Legacy == o.Legacy && bytes.Equal(r.Rules, o.Rules)
}

// SingleKeyPrefix starts the ID of the policy that is kept at a key of its own, outside any prefix.
const SingleKeyPrefix = "key:"

// IsSingleKey says whether the policy with this ID is kept at a key of its own.
func IsSingleKey(id string) bool { return strings.HasPrefix(id, SingleKeyPrefix) }

// Step is a change to any number of policies, which an agent must get all at once. It names no policy twice.
type Step struct {
	Set    []Record
	Remove []string // by ID
}

// Empty says whether the step changes nothing.
func (s Step) Empty() bool { return len(s.Set)+len(s.Remove) == 0 }
