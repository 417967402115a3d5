// Package policydir keeps policies in the directory that a Cilium agent reads
// (--static-cnp-path). They are spread over 64 files, which are replaced by
// rename and never deleted, and which also hold each policy's last good version.
// One more, the step file, holds the policies of a change while it is being made.
package policydir

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/netreap/netreap/pkg/internal/parallel"
	"github.com/netreap/netreap/pkg/policy"
)

const tempPattern = ".netreap-*.tmp"

// Dir is a policy directory. It is safe for concurrent use.
type Dir struct {
	mu       sync.Mutex
	path     string
	files    []*file      // the 64 that a hash picks, then the step file
	agent    policy.Agent // that the files are rendered for
	complete completion
	// lastWritten is the newest file, unless it was written together with others.
	lastWritten *file
	written     atomic.Pointer[Written]
}

// home is the file that a policy belongs in. Its records include those that are in the step file.
func (d *Dir) home(id string) *file { return d.files[indexOf(id)] }

func (d *Dir) homes() []*file { return d.files[:fileCount] }

func (d *Dir) stepFile() *file { return d.files[stepIndex] }

// Open creates the directory if it is missing, and loads its records.
func Open(path string) (*Dir, error) {
	if err := os.MkdirAll(path, 0o755); err != nil {
		return nil, fmt.Errorf("creating the policy directory: %w", err)
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, fmt.Errorf("reading the policy directory: %w", err)
	}
	d := &Dir{path: path}
	for i := range fileCount + 1 {
		d.files = append(d.files, &file{index: i, path: filepath.Join(path, baseName(i)+extension), records: map[string]Record{}, leaving: map[string]Record{}})
	}
	parallel.Each(len(d.files), func(i int) { d.files[i].load() })
	for id, record := range d.stepFile().records {
		d.home(id).set(id, &record)
	}
	d.loadCompletion()
	d.removeStaleTemps(entries)
	d.written.Store(&Written{Generations: d.generations()})
	return d, nil
}

// removeStaleTemps clears up after a crash, but not after a writer that may still run.
func (d *Dir) removeStaleTemps(entries []os.DirEntry) {
	for _, entry := range entries {
		if ours, _ := filepath.Match(tempPattern, entry.Name()); !ours {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > time.Hour {
			_ = os.Remove(filepath.Join(d.path, entry.Name())) // One that stays harms nothing.
		}
	}
}

func byID(a, b Record) int { return cmp.Compare(a.ID, b.ID) }

// Records lists the records by ID, as the next Flush will leave them.
func (d *Dir) Records() []Record {
	d.mu.Lock()
	defer d.mu.Unlock()
	var all []Record
	for _, f := range d.homes() {
		all = slices.AppendSeq(all, maps.Values(f.records))
	}
	slices.SortFunc(all, byID)
	return all
}

// Set adds or replaces a record, in memory.
func (d *Dir) Set(record Record) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f := d.home(record.ID)
	if f.set(record.ID, &record) {
		delete(f.leaving, record.ID)
		f.gaining = true
		d.stepFile().set(record.ID, nil)
	}
}

// Delete removes a record, in memory.
func (d *Dir) Delete(id string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f := d.home(id)
	if old := f.get(id); old != nil {
		f.leaving[id] = *old
		f.set(id, nil)
		d.stepFile().set(id, nil)
	}
}

// Flush writes the files whose bytes would change, and counts them. Additions
// go in before removals, so that renaming a policy leaves no gap. A record that
// the agent cannot enforce is written through policy.Rules.Narrow. A file that
// fails or is damaged stops no other, and is tried again by the next Flush.
//
// A running agent gets the files one by one. Apply gives it several as one.
func (d *Dir) Flush(agent policy.Agent) (written int, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.useAgent(agent)
	gaining := slices.DeleteFunc(slices.Clone(d.files), func(f *file) bool { return !f.gaining })
	first, _ := d.write(gaining, len(gaining) > 1) // A file that fails is still dirty, and fails again below.
	second, err := d.write(d.files, false)
	for i := range first {
		if first[i] || second[i] {
			written++
		}
	}
	return written, errors.Join(err, d.saveCompletion())
}

// useAgent has every file rendered again if the agent differs from the last one.
func (d *Dir) useAgent(agent policy.Agent) {
	for _, f := range d.files {
		if agent != d.agent && f.onDisk != (digest{}) {
			f.dirty, f.checked = true, nil
		}
	}
	d.agent = agent
}

// write brings the dirty ones of files up to date, and says by index which it replaced.
func (d *Dir) write(files []*file, keepLeaving bool) (replaced [fileCount + 1]bool, err error) {
	files = slices.DeleteFunc(slices.Clone(files), func(f *file) bool { return !f.dirty })
	if len(files) == 0 {
		return replaced, nil
	}
	if err := errors.Join(os.MkdirAll(d.path, 0o755), d.dropFalseCompletion()); err != nil {
		return replaced, fmt.Errorf("preparing the policy directory: %w", err)
	}
	var errs [fileCount + 1]error
	moving := d.stepFile().lastChecked()
	inParallel(files, func(f *file) { replaced[f.index], errs[f.index] = f.write(d.agent, keepLeaving, moving) })
	if i := slices.Index(replaced[:], true); i >= 0 {
		now := Written{d.generations(), d.Written().Count}
		for _, was := range replaced {
			if was {
				now.Count++
			}
		}
		d.written.Store(&now)
		err, d.lastWritten = syncDir(d.path), nil
		if len(files) == 1 {
			d.lastWritten = d.files[i]
		}
	}
	return replaced, errors.Join(errors.Join(errs[:]...), err)
}

// Marks is Generations, less the step file's.
func (d *Dir) Marks() Marks { return d.Generations().marks() }

// Generations gives the generation of each file as it was last read or written.
func (d *Dir) Generations() Generations {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.generations()
}

// Written describes the files as they were last written. It takes no lock, so an Await may call it.
func (d *Dir) Written() Written { return *d.written.Load() }

func (d *Dir) generations() (all Generations) {
	for i, f := range d.files {
		if f.damage == nil {
			all[i] = f.generation
		}
	}
	return all
}

// Recheck finds the files that someone else changed or deleted, and counts them. The next Flush rewrites them.
func (d *Dir) Recheck() (changed int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, f := range d.files {
		if f.recheck() {
			changed++
		}
	}
	d.complete.onDisk = d.readCompletion()
	return changed
}

// Rewrite has the next Flush replace each file that has a generation in above, by one with a higher generation.
func (d *Dir) Rewrite(above Generations) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for i, f := range d.files {
		if above[i] > 0 && f.damage == nil {
			f.generation, f.onDisk, f.checked, f.dirty, f.lost = max(f.generation, above[i]), digest{}, nil, true, true
		}
	}
}

// Damaged has an error for each of our files whose records cannot be read. The
// agent may still enforce such a file, so Flush leaves it alone until Repair.
func (d *Dir) Damaged() (errs []error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, f := range d.files {
		if f.damage != nil {
			errs = append(errs, f.damage)
		}
	}
	return errs
}

// Repair copies each damaged file to NAME.damaged, and lets the next Flush
// replace it by the records that were Set since Open.
func (d *Dir) Repair() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	var errs []error
	for _, f := range d.files {
		if f.damage == nil {
			continue
		}
		// What cannot be read cannot be kept, and must still be replaced.
		if data, err := os.ReadFile(f.path); err == nil {
			if err := replace(f.path+".damaged", data); err != nil {
				errs = append(errs, fmt.Errorf("setting %s aside: %w", f.path, err))
				continue
			}
		}
		f.damage, f.dirty, f.lost = nil, true, true
	}
	return errors.Join(errs...)
}

// inParallel calls do for each file. It leaves one core to the agent, which reads the
// files one at a time as they appear, and takes as long over each as a worker does.
func inParallel(files []*file, do func(*file)) {
	var group errgroup.Group
	group.SetLimit(min(max(1, runtime.GOMAXPROCS(0)-1), 8))
	for _, f := range files {
		group.Go(func() error { do(f); return nil })
	}
	_ = group.Wait() // No worker returns an error.
}

// Named says whether the files were written for an agent with NamesPolicies, when the directory was opened.
func (d *Dir) Named() bool {
	return slices.ContainsFunc(d.files, func(f *file) bool { return f.named })
}
