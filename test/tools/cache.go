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

// Locked calls use with the path of that name in the cache, under a lock that
// holds across processes.
func Locked(name string, use func(path string) error) (err error) {
	base, err := CacheDir()
	if err != nil {
		return err
	}
	path := filepath.Join(base, name)
	lock, err := os.Create(path + ".lock")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return fmt.Errorf("locking %s: %w", lock.Name(), err)
	}
	return use(path)
}

// Cached returns the cache's directory of that name. Unless an earlier call
// completed it, fill is called to create it.
func Cached(name string, fill func(dir string) error) (dir string, err error) {
	err = Locked(name, func(path string) error {
		dir = path
		complete := filepath.Join(dir, ".complete")
		if _, err := os.Stat(complete); err == nil {
			return nil
		}
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
		if err := fill(dir); err != nil {
			return err
		}
		return os.WriteFile(complete, nil, 0o644)
	})
	return dir, err
}
