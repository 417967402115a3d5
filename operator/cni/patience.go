package main

import (
	"os"
	"path/filepath"
	"time"
)

// queueGap is the pause between two set-ups that makes the second the start of a new queue.
const queueGap = time.Minute

// patience makes a queue of set-ups wait once, not once each. Nomad runs them
// one after another, so a wait that ran out leaves a file for the next to find.
// A file that cannot be written or removed costs only time.
type patience struct {
	file string
	full time.Duration
}

func (c config) patienceFor(what string) patience {
	return patience{file: filepath.Join(c.dir(), "cni-no-"+what), full: c.wait}
}

func (p patience) left() time.Duration {
	if info, err := os.Stat(p.file); err == nil && time.Since(info.ModTime()).Abs() < queueGap {
		return 0
	}
	return p.full
}

func (p patience) exhaust(reason error) { _ = os.WriteFile(p.file, []byte(reason.Error()+"\n"), 0o600) }

func (p patience) restore() { _ = os.Remove(p.file) }
