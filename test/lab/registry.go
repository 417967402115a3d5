//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/netreap/netreap/test/tools"
)

// labsDir holds a directory for each lab, which is all that another process
// needs to enter it or take it down.
func labsDir() (string, error) {
	cache, err := tools.CacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "labs")
	return dir, os.MkdirAll(dir, 0o755)
}

func makeDir(name string) (string, error) {
	labs, err := labsDir()
	if err != nil {
		return "", err
	}
	if name == "" {
		return os.MkdirTemp(labs, "lab")
	}
	dir := filepath.Join(labs, name)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return "", fmt.Errorf("making lab %q (if it exists, take it down first): %w", name, err)
	}
	return dir, nil
}

// Down takes down the lab of that name, whichever process started it. With an
// empty name, it takes down all labs.
func Down(name string) error {
	labs, err := labsDir()
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(labs)
	for _, entry := range entries {
		if name == "" || name == entry.Name() {
			err = errors.Join(err, remove(filepath.Join(labs, entry.Name())))
		}
	}
	return err
}

func remove(dir string) error {
	hosts, err := filepath.Glob(holderFile(filepath.Join(dir, "*")))
	for _, file := range hosts {
		held, loadErr := loadHolder(filepath.Dir(file))
		err = errors.Join(err, loadErr, held.kill(), removeCgroup(filepath.Dir(file)))
	}
	if err != nil {
		return fmt.Errorf("taking down %s: %w", dir, err)
	}
	return os.RemoveAll(dir)
}

// Exec runs a command on a host of the named lab, with this process's standard streams.
func Exec(ctx context.Context, name, host string, argv []string) error {
	labs, err := labsDir()
	if err != nil {
		return err
	}
	l := &Lab{Dir: filepath.Join(labs, name)}
	h := &Host{Name: host, Addr: hubAddr, Dir: filepath.Join(l.Dir, host), lab: l}
	held, err := loadHolder(h.Dir)
	if err != nil {
		return fmt.Errorf("lab %q is not up, or has no host %q: %w", name, host, err)
	}
	h.holder.Store(&held)
	token, err := os.ReadFile(filepath.Join(l.Dir, nomadTokenFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	l.NomadToken = string(token)
	cmd := h.command(ctx, append(h.Env(), "TERM="+os.Getenv("TERM")), argv)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := h.start(cmd); err != nil {
		return err
	}
	return cmd.Wait()
}
