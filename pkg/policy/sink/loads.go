package sink

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/policy/readback"
	"github.com/netreap/netreap/pkg/policydir"
	"github.com/netreap/netreap/pkg/report"
)

const (
	// firstCounting is the first minor version whose revision is known to count the files that it has imported.
	firstCounting = 20
	// countFor is how long the revision is awaited, before the agent is asked for its rules after all.
	countFor = time.Second
)

// loads asks the agent which files it has loaded, since nothing acknowledges a file. It is safe for concurrent use.
type loads struct {
	client  *agent.Client
	dir     string
	written func() policydir.Written
	found   func(...report.Fault)

	// listing is held while the agent lists its rules, so that all who wait share its answer.
	listing sync.Mutex
	mu      sync.Mutex
	files   readback.Files
	// sent are the faults of an agent that takes REST as well.
	sent []report.Fault
}

// update changes what is known, and reports what follows from that.
func (l *loads) update(change func(*readback.Files)) readback.Files {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.files)
	if !l.files.Listed.IsZero() {
		l.found(slices.Concat(l.files.Faults(l.dir), l.sent)...)
	}
	return l.files
}

func (l *loads) known() readback.Files {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.files
}

func (l *loads) explains(endpoints []agent.Endpoint) (explained bool) {
	l.update(func(f *readback.Files) { explained = f.TakeEndpoints(time.Now(), l.written(), endpoints) })
	return explained
}

// list reads the agent's rules, unless another caller has done so since known.
func (l *loads) list(ctx context.Context, known readback.Files) (readback.Files, error) {
	l.listing.Lock()
	defer l.listing.Unlock()
	if now := l.known(); now.Listed.After(known.Listed) {
		return now, nil
	}
	written := l.written()
	var loaded policydir.Loaded
	revision, err := l.client.ScanRules(ctx, func(body io.Reader) (err error) {
		loaded, err = policydir.ScanLoaded(body)
		return err
	})
	if err != nil {
		return known, err
	}
	return l.update(func(f *readback.Files) { f.TakeList(time.Now(), written, loaded, revision) }), nil
}

// await returns once the agent has loaded want, with a revision that includes it.
func (l *loads) await(ctx context.Context, want policydir.Generations) (uint64, error) {
	known, began := l.known(), time.Now()
	if !known.Listed.IsZero() && known.Loaded.Covers(want) {
		return known.Revision, nil
	}
	err := agent.Poll(ctx, func() (awaited string, err error) {
		if known.Counting() && time.Since(began) < countFor && l.count(ctx) {
			known = l.known()
		} else if known, err = l.list(ctx, known); err != nil {
			return "", err
		}
		if !known.Loaded.Covers(want) {
			awaited = fmt.Sprintf("the agent has not loaded the files in %s: check that this is the directory it knows as its --static-cnp-path, and set --policy-dir if not", l.dir)
		}
		return awaited, nil
	})
	if errors.Is(err, agent.ErrOverdue) {
		l.update(func(f *readback.Files) { f.GiveUp(want) })
	}
	return known.Revision, err
}

// count says whether the files written so far account for the agent's revision.
// It is false after an error, and the caller then lists the agent's rules instead.
func (l *loads) count(ctx context.Context) bool {
	endpoints, err := quickEndpoints(ctx, l.client)
	return err == nil && l.explains(endpoints)
}
