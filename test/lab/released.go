//go:build linux

package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/netreap/netreap/test/tools"
)

// releasedCommit is the last release, which must keep working beside this checkout.
const releasedCommit = "21dfab3"

// ErrNoRelease means that the checkout's history lacks the last release, as a shallow clone's does.
var ErrNoRelease = errors.New("the commit " + releasedCommit + " is not in this checkout: fetch it, or name its netreap in NETREAP_LAB_RELEASED")

// ReleasedBinary returns the path of the last release's netreap: the file that
// NETREAP_LAB_RELEASED names, or one that is built, once, from the checkout's history.
func ReleasedBinary() (string, error) {
	if given := os.Getenv("NETREAP_LAB_RELEASED"); given != "" {
		return filepath.Abs(given)
	}
	root, err := tools.Root()
	if err != nil {
		return "", err
	}
	dir, err := tools.Cached("netreap-"+releasedCommit, func(dir string) error {
		source := filepath.Join(dir, "source")
		if err := os.MkdirAll(source, 0o755); err != nil {
			return err
		}
		if err := tools.Run(exec.Command("git", "-C", root, "archive", "-o", source+".tar", releasedCommit)); err != nil {
			return fmt.Errorf("%w: %w", ErrNoRelease, err)
		}
		if err := tools.Run(exec.Command("tar", "-xf", source+".tar", "-C", source)); err != nil {
			return err
		}
		build := exec.Command("go", "build", "-buildvcs=false", "-o", filepath.Join(dir, "netreap"), "./operator")
		build.Dir, build.Env = source, append(os.Environ(), "CGO_ENABLED=0")
		return errors.Join(tools.Run(build), os.RemoveAll(source), os.Remove(source+".tar"))
	})
	return filepath.Join(dir, "netreap"), err
}
