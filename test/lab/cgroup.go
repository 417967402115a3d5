//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cilium/cilium/pkg/mountinfo"
)

// cgroupFile holds the path of a host's cgroup, so that any process can remove it.
func cgroupFile(hostDir string) string { return filepath.Join(hostDir, "cgroup.path") }

// newCgroup gives the host an empty cgroup2 directory below this process's own.
func (h *Host) newCgroup() (string, error) {
	mounts, errMounts := mountinfo.GetMountInfo()
	own, errOwn := os.ReadFile("/proc/self/cgroup")
	if err := errors.Join(errMounts, errOwn, removeCgroup(h.Dir)); err != nil {
		return "", err
	}
	at := slices.IndexFunc(mounts, func(m *mountinfo.MountInfo) bool { return m.FilesystemType == "cgroup2" })
	_, parent, found := strings.Cut("\n"+string(own), "\n0::")
	if at < 0 || !found {
		return "", errors.New("a node with Docker needs cgroup2, which this machine does not have mounted")
	}
	parent, _, _ = strings.Cut(parent, "\n")
	dir, err := os.MkdirTemp(filepath.Join(mounts[at].MountPoint, parent), "netreap-"+h.Name+"-")
	if err != nil {
		return "", fmt.Errorf("making a cgroup for %s: %w", h.Name, err)
	}
	return dir, os.WriteFile(cgroupFile(h.Dir), []byte(dir), 0o644)
}

// removeCgroup removes the cgroup of a host that has been killed, if it has one.
func removeCgroup(hostDir string) error {
	root, err := os.ReadFile(cgroupFile(hostDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return Await(context.Background(), "the end of the cgroup "+string(root), func() error {
		var dirs []string
		err := filepath.WalkDir(string(root), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return err
		})
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		for _, dir := range slices.Backward(dirs) {
			err = errors.Join(err, os.Remove(dir))
		}
		return err
	})
}
