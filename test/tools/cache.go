package tools

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// CacheDir returns netreap's directory in the user's cache, creating it.
func CacheDir() (string, error) {
	base, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(base, "netreap")
	return dir, os.MkdirAll(dir, 0o755)
}

// Cached returns the cache's directory of that name. Unless an earlier call
// completed it, fill is called to create it, under a lock that holds across
// processes.
func Cached(name string, fill func(dir string) error) (dir string, err error) {
	base, err := CacheDir()
	if err != nil {
		return "", err
	}
	dir = filepath.Join(base, name)
	lock, err := os.Create(dir + ".lock")
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", fmt.Errorf("locking %s: %w", lock.Name(), err)
	}
	complete := filepath.Join(dir, ".complete")
	if _, err := os.Stat(complete); err == nil {
		return dir, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	if err := fill(dir); err != nil {
		return "", err
	}
	return dir, os.WriteFile(complete, nil, 0o644)
}
