package policydir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Note is a JSON file beside the policies, which the agent does not read. It holds
// what the operator must still know after a restart. The name must not end in ".yaml".
type Note[T any] struct{ Dir, Name string }

// Read returns the zero T if there is no such file.
func (n Note[T]) Read() (value T, err error) {
	path := filepath.Join(n.Dir, n.Name)
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &value)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return *new(T), fmt.Errorf("reading %s: %w", path, err)
	}
	return value, nil
}

// Write replaces the file in one step.
func (n Note[T]) Write(value T) error {
	path := filepath.Join(n.Dir, n.Name)
	data, err := json.Marshal(value)
	if err == nil {
		err = errors.Join(replace(path, append(data, '\n')), syncDir(n.Dir))
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}
