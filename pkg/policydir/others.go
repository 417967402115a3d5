package policydir

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Others lists the files that the agent may read and that are not netreap's. A directory that cannot be read has none.
func (d *Dir) Others() (names []string) {
	entries, _ := os.ReadDir(d.path)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == extension && !isOurs(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names
}

// IsCopy says whether one of Others was written by netreap, under another name.
func (d *Dir) IsCopy(name string) bool {
	file, err := os.Open(filepath.Join(d.path, name))
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	want, _, _ := strings.Cut(headerFormat, "%")
	start := make([]byte, len(want))
	_, err = io.ReadFull(file, start)
	return err == nil && bytes.Equal(start, []byte(want))
}

// SetAside gives one of Others a name that the agent does not read, and that no file has yet.
func (d *Dir) SetAside(name string) (newName string, err error) {
	newName = name + ".ignored"
	for n := 2; ; n++ {
		if _, err := os.Lstat(filepath.Join(d.path, newName)); errors.Is(err, fs.ErrNotExist) {
			return newName, os.Rename(filepath.Join(d.path, name), filepath.Join(d.path, newName))
		} else if err != nil {
			return "", err
		}
		newName = fmt.Sprintf("%s.ignored-%d", name, n)
	}
}
