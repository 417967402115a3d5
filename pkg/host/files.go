// Package host checks and sets up the machine that netreap is installed on.
package host

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// File is a file that netreap wants to write.
type File struct {
	Path string
	Text string
	// Mode is 0o644 if it is 0.
	Mode fs.FileMode
}

// Change is what becomes of a File.
type Change string

// The changes. A file that someone else has written or edited is Kept.
const (
	Created   Change = "created"
	Updated   Change = "updated"
	Unchanged Change = "unchanged"
	Kept      Change = "kept"
)

// Written is the path of a list of the hashes of what netreap last wrote to each file.
type Written string

func hash(text []byte) string { return fmt.Sprintf("%x", sha256.Sum256(text)) }

func (w Written) read() (map[string]string, error) {
	hashes := map[string]string{}
	text, err := os.ReadFile(string(w))
	if errors.Is(err, fs.ErrNotExist) {
		return hashes, nil
	} else if err == nil {
		err = json.Unmarshal(text, &hashes)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", w, err)
	}
	return hashes, nil
}

// Ever says whether netreap has written that file, whatever it holds now.
func (w Written) Ever(path string) bool {
	hashes, _ := w.read() // Plan reports the error.
	return hashes[path] != ""
}

// Plan says what Write would do.
func (w Written) Plan(f File) (Change, error) {
	hashes, err := w.read()
	if err != nil {
		return "", err
	}
	return plan(f, hashes)
}

func plan(f File, hashes map[string]string) (Change, error) {
	switch now, err := os.ReadFile(f.Path); {
	case errors.Is(err, fs.ErrNotExist):
		return Created, nil
	case err != nil:
		return "", err
	case string(now) == f.Text:
		return Unchanged, nil
	case hash(now) == hashes[f.Path]:
		return Updated, nil
	}
	return Kept, nil
}

// Write replaces a file only if it is as netreap left it.
func (w Written) Write(f File) (Change, error) {
	hashes, err := w.read()
	if err != nil {
		return "", err
	}
	change, err := plan(f, hashes)
	if err != nil || change == Kept || change == Unchanged && hashes[f.Path] == hash([]byte(f.Text)) {
		return change, err
	}
	hashes[f.Path] = hash([]byte(f.Text))
	list, err := json.MarshalIndent(hashes, "", "  ")
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(f.Path), 0o755), os.MkdirAll(filepath.Dir(string(w)), 0o700)); err != nil {
		return change, err
	}
	if err := renameio.WriteFile(f.Path, []byte(f.Text), cmp.Or(f.Mode, 0o644)); err != nil {
		return change, err
	}
	return change, renameio.WriteFile(string(w), list, 0o600)
}
