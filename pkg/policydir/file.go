package policydir

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/netreap/netreap/pkg/policy"
)

// digest is the SHA-256 of a file's bytes, and zero for a missing file.
type digest [sha256.Size]byte

// file is one of the directory's files, as it is and as it should be.
type file struct {
	index      int
	path       string
	records    map[string]Record
	leaving    map[string]Record // deleted, but still on disk
	generation uint64
	onDisk     digest
	// checked finds, by ID, the lines on disk that are current and have passed the agent's parser.
	checked map[string]span
	dirty   bool  // its bytes may have to change
	gaining bool  // a record was set since the last write
	lost    bool  // changed or deleted by someone else, and not rewritten yet
	named   bool  // when it was loaded, its rules had their policies' names
	damage  error // why its records cannot be read
}

func (f *file) load() {
	data, err := os.ReadFile(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	var records []Record
	if err == nil {
		f.generation, records, err = parse(f.index, data)
	}
	if err != nil {
		f.damage = fmt.Errorf("policy file %s is damaged: %w", f.path, err)
		return
	}
	for _, record := range records {
		f.records[record.ID] = record
	}
	f.onDisk, f.dirty = sha256.Sum256(data), true
	f.named = bytes.Contains(data, []byte(`"log":{"value":"`+policy.NamePrefix))
}

func (f *file) get(id string) *Record {
	if record, found := f.records[id]; found {
		return &record
	}
	return nil
}

// set gives a policy that version, or with nil none, in memory. It says whether that is a change.
func (f *file) set(id string, record *Record) bool {
	switch old, found := f.records[id]; {
	case record == nil && !found, record != nil && found && old.Equal(*record):
		return false
	case record == nil:
		delete(f.records, id)
	default:
		f.records[id] = *record
	}
	delete(f.checked, id)
	f.dirty = true
	return true
}

// recheck says whether the file is no longer what was last read or written.
func (f *file) recheck() bool {
	var now digest
	if data, err := os.ReadFile(f.path); err == nil {
		now = sha256.Sum256(data)
	}
	if f.damage != nil || now == f.onDisk {
		return false
	}
	f.onDisk, f.checked, f.dirty, f.lost = now, nil, true, true
	return true
}

// write brings the file up to date. With keepLeaving, deleted records stay for one more write.
// It takes the lines of the policies that are moving here from the step file as they are.
func (f *file) write(agent policy.Agent, keepLeaving bool, moving checkedRules) (written bool, err error) {
	if f.damage != nil {
		return false, f.damage
	}
	all := f.records
	if keepLeaving {
		all = maps.Clone(all)
		maps.Copy(all, f.leaving)
	}
	c, err := render(slices.SortedFunc(maps.Values(all), byID), agent, f.lastChecked(), moving)
	if err != nil {
		return false, fmt.Errorf("writing %s: %w", f.path, err)
	}
	needless := len(all) == 0 && f.generation == 0 && !f.lost
	if !needless && !f.holds(c) {
		generation := max(f.generation+1, uint64(time.Now().UnixMicro()))
		sum := sha256.New()
		write := func(w io.Writer) error { return c.writeTo(io.MultiWriter(w, sum), f.index, generation) }
		// Only fresh lines are checked. The others have passed before, and parsing them takes as long here as in the agent.
		if err := replaceIf(f.path, write, func() error { return c.checkFresh(f.index, generation, agent) }); err != nil {
			return false, fmt.Errorf("writing %s: %w", f.path, err)
		}
		f.generation, f.onDisk, f.checked, written = generation, digest(sum.Sum(nil)), c.spans, true
	}
	f.gaining, f.lost = false, false
	f.dirty = keepLeaving && len(f.leaving) > 0
	if !f.dirty {
		f.leaving = map[string]Record{}
	}
	if len(f.records) == 0 {
		// An emptied map keeps its memory, and the step file's may have held every policy.
		f.records = map[string]Record{}
	}
	return written, nil
}

// lastChecked reads the file back, if it is still byte for byte what this process checked and wrote.
func (f *file) lastChecked() checkedRules {
	if len(f.checked) == 0 {
		return checkedRules{}
	}
	data, err := os.ReadFile(f.path)
	if err != nil || sha256.Sum256(data) != f.onDisk {
		return checkedRules{}
	}
	return checkedRules{lines: rulesOf(data), spans: f.checked}
}

// holds says whether the file is c already.
func (f *file) holds(c content) bool {
	sum := sha256.New()
	return f.onDisk != digest{} && c.writeTo(sum, f.index, f.generation) == nil && f.onDisk == digest(sum.Sum(nil))
}

// replace swaps a file's content in one step, through a name that the agent does not read.
func replace(path string, data []byte) error {
	write := func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
	return replaceIf(path, write, func() error { return nil })
}

// replaceIf is replace, unless check fails. The temporary file is written while check runs.
func replaceIf(path string, write func(io.Writer) error, check func() error) error {
	temp, err := os.CreateTemp(filepath.Dir(path), tempPattern)
	if err != nil {
		return err
	}
	stored := make(chan error)
	go func() {
		stored <- errors.Join(write(temp), temp.Chmod(0o644), temp.Sync(), temp.Close())
	}()
	checked := check()
	if err = errors.Join(checked, <-stored); err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(temp.Name()))
	}
	return nil
}

// syncDir makes renames durable.
func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
