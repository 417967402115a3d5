package policy

import (
	"sync"
	"time"
)

// lag times changes from the watch to the datapath.
type lag struct {
	mu sync.Mutex
	// oldest and newest are when the unenforced changes came, or zero.
	oldest, newest time.Time
	last           time.Duration
}

func (l *lag) changed(at time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.newest = at; l.oldest.IsZero() {
		l.oldest = l.newest
	}
}

// enforced covers the changes that came before delivered.
func (l *lag) enforced(delivered time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.oldest.IsZero() || l.oldest.After(delivered) {
		return
	}
	l.last, l.oldest = time.Since(l.oldest), time.Time{}
	if l.newest.After(delivered) {
		l.oldest = delivered
	}
}

// Lag is the age of the oldest change that is not enforced yet, and how long the last one took.
func (p *Policies) Lag() (pending, last time.Duration) {
	p.lag.mu.Lock()
	defer p.lag.mu.Unlock()
	if !p.lag.oldest.IsZero() {
		pending = time.Since(p.lag.oldest)
	}
	return pending, p.lag.last
}
