package ledger

import "github.com/netreap/netreap/pkg/report"

// Fail notes that a source cannot be read, so that the ledger is not Complete
// until it has been read again. denied says that the credentials lack the right.
//
// It returns true when the ledger goes on without the source from now on: see
// Excuse. That takes two denials in a row, each while the other source was
// readable. One is not enough, because its request may have been sent before
// the credentials were given their rights.
func (l *Ledger) Fail(sourceName string, denied bool) (skipped bool) {
	source := l.sources[sourceName]
	if denied && source.skipped {
		return false
	}
	deniedBefore := source.deniedAlone
	source.listed, source.skipped = false, false
	source.deniedAlone = denied && l.canSkip(source)
	return deniedBefore && source.deniedAlone && l.Excuse(sourceName)
}

// Excuse goes on without a source that the credentials may not read, and says
// whether it did. It will only if the node has no policy from that source and
// the older Netreap's other source, in the same store, has some: the
// credentials were then made for that one.
func (l *Ledger) Excuse(sourceName string) bool {
	source := l.sources[sourceName]
	if l.canSkip(source) && !source.listed {
		source.listed, source.skipped = true, true
	}
	return source.listed && l.count(sourceName) == 0
}

func (l *Ledger) canSkip(source *sourceState) bool {
	for _, other := range l.sources {
		if other != source && other.Legacy && source.Legacy && other.listed && len(other.stored) > 0 {
			return l.count(source.Name) == 0
		}
	}
	return false
}

// count is the number of policies in force from a source.
func (l *Ledger) count(sourceName string) (count int) {
	for _, record := range l.inForce {
		if record.Source == sourceName {
			count++
		}
	}
	return count
}

// Complete says whether every source has been read in full, and has not failed since.
func (l *Ledger) Complete() bool {
	for _, source := range l.sources {
		if !source.complete() {
			return false
		}
	}
	return true
}

func (s *sourceState) complete() bool { return s.listed && s.sealed }

// Reading is how far a source has been read.
type Reading struct {
	// Complete says that the source has been read in full, or is Skipped, and has not failed since.
	Complete bool
	// Skipped says that the credentials may not read the source, and that the ledger goes on without it.
	Skipped bool
	// Stored counts the policies that it shows, good or bad.
	Stored int
	// State is its prefix, and the revision and digest of those policies.
	State report.Source
}

// Reading describes a source.
func (l *Ledger) Reading(sourceName string) Reading {
	source := l.sources[sourceName]
	return Reading{Complete: source.complete(), Skipped: source.skipped, Stored: len(source.stored), State: source.state()}
}

func (s *sourceState) state() report.Source {
	return report.Source{Prefix: s.Prefix, Revision: s.revision, Digest: s.digest.String(), Values: s.values.String()}
}

// Settled returns the revision and digest of each source whose changes have all
// been applied or refused. A source with a removal outstanding is not among them.
func (l *Ledger) Settled() map[string]report.Source {
	settled := map[string]report.Source{}
	for name, source := range l.sources {
		if source.complete() {
			settled[name] = source.state()
		}
	}
	for id := range l.missing {
		if _, reported := l.problems[id]; !reported {
			delete(settled, l.inForce[id].Source)
		}
	}
	return settled
}
