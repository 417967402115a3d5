package policydir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// completeName is the file that says that a full set was once written. It lists
// the policy files that existed since, so that the loss of one shows.
const (
	completeName   = "netreap.complete"
	completeHeader = "netreap-complete-1"
)

type completion struct {
	marked bool   // the records are a full set
	onDisk string // the file's text; empty when it is missing
}

func (d *Dir) readCompletion() string {
	data, _ := os.ReadFile(filepath.Join(d.path, completeName)) // Unreadable counts as incomplete.
	return string(data)
}

func (d *Dir) loadCompletion() {
	text := d.readCompletion()
	listed, found := strings.CutPrefix(text, completeHeader+"\n")
	gap := slices.ContainsFunc(d.files, func(f *file) bool {
		return f.damage != nil || (f.onDisk == digest{} && strings.Contains(listed, filepath.Base(f.path)))
	})
	d.complete = completion{marked: found && !gap, onDisk: text}
}

// dropFalseCompletion removes netreap.complete if a policy file was missing or damaged at Open.
// Once that file is written again, nothing else would show that its policies were lost.
func (d *Dir) dropFalseCompletion() error {
	if d.complete.marked || d.complete.onDisk == "" {
		return nil
	}
	if err := os.Remove(filepath.Join(d.path, completeName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	d.complete.onDisk = ""
	return syncDir(d.path)
}

func (d *Dir) saveCompletion() error {
	if !d.complete.marked {
		return nil
	}
	lines := []string{completeHeader}
	for _, f := range d.files {
		if f.generation > 0 {
			lines = append(lines, filepath.Base(f.path))
		}
	}
	text := strings.Join(lines, "\n") + "\n"
	if text == d.complete.onDisk {
		return nil
	}
	if err := errors.Join(os.MkdirAll(d.path, 0o755), replace(filepath.Join(d.path, completeName), []byte(text)), syncDir(d.path)); err != nil {
		return fmt.Errorf("marking the policy directory complete: %w", err)
	}
	d.complete.onDisk = text
	return nil
}

// Complete says whether the directory holds a full set of policies, though
// perhaps an old one. It is false while a file is damaged or missing.
func (d *Dir) Complete() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.complete.marked && !d.anyLost()
}

// Lost says whether a file that Recheck or Repair found has yet to be written again.
func (d *Dir) Lost() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.anyLost()
}

func (d *Dir) anyLost() bool {
	return slices.ContainsFunc(d.files, func(f *file) bool { return f.lost })
}

// MarkComplete records that the last Flush wrote a full set of policies.
func (d *Dir) MarkComplete() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, f := range d.files {
		if f.damage != nil {
			return f.damage
		}
	}
	d.complete.marked = true
	return d.saveCompletion()
}
