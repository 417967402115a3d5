package logs

import (
	"hash/fnv"
	"sync"
	"time"
)

const (
	firstPause   = 10 * time.Second
	longestPause = time.Hour
	linesKept    = 4096
)

// repeats thins out a line that keeps coming: each pause is twice the last.
type repeats struct {
	mu    sync.Mutex
	lines map[uint64]repeat
}

type repeat struct {
	printed, seen time.Time
	pause         time.Duration
	skipped       int
}

// due says whether to print the line, and how often it was skipped before.
func (r *repeats) due(line string, now time.Time) (skipped int, due bool) {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(line))
	id := hash.Sum64()

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lines == nil || len(r.lines) >= linesKept {
		r.lines = map[uint64]repeat{}
	}
	last, known := r.lines[id]
	switch {
	case !known || now.Sub(last.seen) > max(last.pause, time.Minute):
		// A fault that had stopped is news again.
		r.lines[id] = repeat{printed: now, seen: now, pause: firstPause}
	case now.Sub(last.printed) >= last.pause:
		r.lines[id] = repeat{printed: now, seen: now, pause: min(2*last.pause, longestPause)}
	default:
		last.seen = now
		last.skipped++
		r.lines[id] = last
		return 0, false
	}
	return last.skipped, true
}
