package tools

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// releasedCommit is the last release, which must keep working beside this checkout.
const releasedCommit = "21dfab3"

// ReleasedSource returns the folder that holds the last release's tree. A shallow clone does not have it.
func ReleasedSource() (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	return Cached("source-"+releasedCommit, func(dir string) error {
		archive := filepath.Join(dir, "source.tar")
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		if err := Run(exec.Command("git", "-C", root, "archive", "-o", archive, releasedCommit)); err != nil {
			return fmt.Errorf("the commit %s is not in this checkout: fetch it: %w", releasedCommit, err)
		}
		return errors.Join(Run(exec.Command("tar", "-xf", archive, "-C", dir)), os.Remove(archive))
	})
}

// ReleasedBinary returns the path of the last release's netreap: the file that
// NETREAP_LAB_RELEASED names, or one that is built, once, from the checkout's history.
func ReleasedBinary() (string, error) {
	if given := os.Getenv("NETREAP_LAB_RELEASED"); given != "" {
		return filepath.Abs(given)
	}
	source, err := ReleasedSource()
	if err != nil {
		return "", err
	}
	dir, err := Cached("netreap-"+releasedCommit, func(dir string) error {
		build := exec.Command("go", "build", "-buildvcs=false", "-o", filepath.Join(dir, "netreap"), "./operator")
		build.Dir, build.Env = source, append(os.Environ(), "CGO_ENABLED=0")
		return Run(build)
	})
	return filepath.Join(dir, "netreap"), err
}
