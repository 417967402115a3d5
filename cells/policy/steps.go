package policy

import (
	"log/slog"
	"sync"

	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy"
)

// mostUnconfirmed bounds the steps that wait for their line in the log, while an agent confirms none.
const mostUnconfirmed = 1000

// steps are the changes that the agent was given, until it shows that it enforces them.
type steps struct {
	mu sync.Mutex
	// made counts all steps so far. waiting has the newest ones, which have not been logged yet.
	made    uint64
	waiting []stepSummary
}

type stepSummary struct {
	written, removed string
	revision         uint64
}

func (s *steps) add(step policy.Step) {
	if step.Empty() {
		return
	}
	summary, names := stepSummary{removed: overview.Some(step.Remove)}, make([]string, len(step.Set))
	for i, record := range step.Set {
		names[i], summary.revision = record.ID, max(summary.revision, record.Revision)
	}
	summary.written = overview.Some(names)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.made, s.waiting = s.made+1, append(s.waiting[max(0, len(s.waiting)+1-mostUnconfirmed):], summary)
}

func (s *steps) count() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.made
}

// logEnforced logs the waiting steps up to step number count, which the agent now enforces.
func (s *steps) logEnforced(log *slog.Logger, count uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; uint64(len(s.waiting)) > s.made-count; s.waiting = s.waiting[1:] {
		log.Info("Enforcing a change", "written", s.waiting[0].written, "removed", s.waiting[0].removed, "revision", s.waiting[0].revision)
	}
}
