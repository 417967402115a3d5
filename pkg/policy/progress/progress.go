// Package progress says whether a node has caught up with a source of policies.
package progress

import (
	"fmt"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// State is a source as its store showed it at one moment.
type State struct {
	// Name is the source's.
	Name string
	report.Source
	// Incomplete says that the source lacks the key without which nodes do not use it.
	Incomplete bool
	// Unfinished are the changes whose writes nodes hold back.
	Unfinished []change.Unfinished

	// journal is the revision of a journal that lists a change, or else 0.
	journal uint64
}

// Observe takes all the entries that a store of that kind has for a source, at revision.
func Observe(source ledger.Source, kind string, entries []store.Entry, revision uint64) State {
	s := State{Name: source.Name, Source: report.Source{Store: kind, Prefix: source.Prefix, Revision: revision}, Incomplete: source.Seal != ""}
	var digest, values report.Digest
	for _, entry := range entries {
		if _, isPolicy := source.Identify(entry); isPolicy {
			digest.Toggle(entry.Key, entry.Revision)
			values.Toggle(entry.Key, report.Sum(entry.Value))
		} else if entry.Key == source.Seal {
			s.Incomplete = false
		} else if entry.Key == source.Prefix {
			if journal := change.Decode(entry.Value); len(journal.Open) > 0 {
				s.journal, s.Unfinished = entry.Revision, journal.Unfinished(change.ByName(source.Prefix, entries))
			}
		}
	}
	s.Digest, s.Values = digest.String(), values.String()
	return s
}

// IsEmpty says whether a source has no policy.
func IsEmpty(source report.Source) bool { return source.Digest == report.Digest{}.String() }

// Lag says why a node has not caught up with the state, and is empty if it has.
// A node that has caught up may still refuse some policies, and holds back those of Unfinished.
//
// Only the digests prove it. A higher revision does not, since a restored store counts again from a lower one.
func (s State) Lag(node report.Node) string {
	theirs, reads := node.Sources[s.Name]
	switch {
	case !reads || s.Incomplete:
		return fmt.Sprintf("it has enforced nothing from %s in %s", s.Prefix, s.Store)
	case theirs.Store != s.Store || theirs.Prefix != s.Prefix:
		return fmt.Sprintf("it reads %s in %s, not %s in %s", theirs.Prefix, theirs.Store, s.Prefix, s.Store)
	case theirs.Digest == "" && len(node.Holds) > 0:
		return fmt.Sprintf("it holds the removal of %s: see `netreap confirm --dry-run`", node.Holds[0])
	case theirs.Digest == "":
		return "it has not applied all of the changes yet"
	case theirs.Digest != s.Digest && theirs.Revision < s.Revision:
		return fmt.Sprintf("it is at revision %d of %d", theirs.Revision, s.Revision)
	case theirs.Digest != s.Digest || theirs.Values != "" && theirs.Values != s.Values:
		return fmt.Sprintf("it is at revision %d with policies other than the stored ones, as after a restore of the store", theirs.Revision)
	case s.holdsBack(node) && (s.journal == 0 || theirs.Revision < s.journal):
		// The journal is no policy, so the end of a change leaves the digest as it is.
		return "it has yet to see that a change has ended"
	}
	return ""
}

// holdsBack says whether a node reports an unfinished change, which it does under the source's folder key.
func (s State) holdsBack(node report.Node) bool {
	return strings.HasSuffix(s.Prefix, "/") && slices.ContainsFunc(node.Problems, func(p report.Problem) bool { return p.Key == s.Prefix })
}

// Holding returns the unfinished change that holds back the policy at key, if one does.
func (s State) Holding(key string) (change.Unfinished, bool) {
	for _, u := range s.Unfinished {
		if u.Holds(strings.TrimPrefix(key, s.Prefix)) {
			return u, true
		}
	}
	return change.Unfinished{}, false
}
