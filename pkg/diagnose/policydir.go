package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/cilium/cilium/pkg/mountinfo"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/policydir"
)

func (r *run) checkPolicyDir(ctx context.Context, askAgent bool) {
	s, dir := r.settings, r.inForce().PolicyDir
	if s.PolicyDir == "" {
		if s.Features.Minor >= agent.FirstWithDirectory {
			effect := "it can be given no policy"
			if s.TakesREST() {
				effect = "each restart of it leaves traffic open until the rules are sent again"
			}
			r.find(PolicyDirUnset, "cilium-agent", "it reads no policy directory, so "+effect,
				fmt.Sprintf("create %s, and start the agent with --static-cnp-path=%[1]s", dir))
		}
		return
	}
	fix := fmt.Sprintf("share the agent's %s with the operator, and set --policy-dir to where the operator sees it", s.PolicyDir)
	ours, err := os.Stat(dir)
	if err != nil {
		r.find(PolicyDirMissing, dir, "the policy directory cannot be found here: "+err.Error(), fix)
		return
	}
	// If the agent's process is visible, compare the directories themselves. Otherwise ask whether it has loaded these files.
	if theirs, err := statAsAgent(ctx, r.Agent.Socket(), s.PolicyDir); err == nil && !os.SameFile(ours, theirs) {
		r.find(PolicyDirDiffers, dir, fmt.Sprintf("it is not the directory that the agent knows as %s, so no policy reaches the agent", s.PolicyDir), fix)
	} else if err != nil && askAgent && lasts(ctx, func() bool { return r.unloaded(ctx, dir) }) {
		r.find(PolicyDirDiffers, dir, fmt.Sprintf("the agent has not loaded its files, so it is not the directory that the agent knows as %s", s.PolicyDir), fix)
	}
	switch place, err := volatile(dir); {
	case err != nil:
		r.skip("whether the policy directory outlasts a reboot", err)
	case place != "":
		r.find(PolicyDirVolatile, dir, fmt.Sprintf("it is %s, so after a reboot the agent starts with no policy, or not at all", place),
			"keep it on disk, such as in "+keys.DefaultPolicyDir+", and change the agent's --static-cnp-path to match")
	}
}

// unloaded says whether the agent lacks a generation that the files in dir carry.
func (r *run) unloaded(ctx context.Context, dir string) bool {
	var written, loaded policydir.Generations
	files, failed := os.ReadDir(dir)
	for _, file := range files {
		if filepath.Ext(file.Name()) != ".yaml" {
			continue
		}
		marks, err := fileMarks(filepath.Join(dir, file.Name()))
		for i, generation := range marks {
			written[i] = max(written[i], generation)
		}
		failed = errors.Join(failed, err)
	}
	_, err := r.Agent.ScanRules(ctx, func(body io.Reader) (err error) {
		loaded, err = policydir.ScanGenerations(body)
		return err
	})
	if err = cmp.Or(failed, err); err != nil {
		r.skip("whether the agent reads "+dir, err)
		return false
	}
	return !loaded.Covers(written)
}

func fileMarks(path string) (policydir.Generations, error) {
	file, err := os.Open(path)
	if err != nil {
		return policydir.Generations{}, err
	}
	defer func() { _ = file.Close() }()
	return policydir.ScanGenerations(file)
}

// volatile says why a reboot wipes dir, or nothing if it does not.
func volatile(dir string) (string, error) {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return "", err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return "", err
	}
	mounts, err := mountinfo.GetMountInfo()
	if err != nil {
		return "", err
	}
	holder := &mountinfo.MountInfo{}
	for _, mount := range mounts {
		// Of two mounts at one place, the later covers the earlier.
		if within(dir, mount.MountPoint) && len(mount.MountPoint) >= len(holder.MountPoint) {
			holder = mount
		}
	}
	if kind := holder.FilesystemType; kind == "tmpfs" || kind == "ramfs" {
		return fmt.Sprintf("in memory, on the %s at %s", kind, holder.MountPoint), nil
	}
	if within(dir, "/tmp") {
		return "under /tmp", nil
	}
	return "", nil
}

func within(path, folder string) bool {
	rest, err := filepath.Rel(folder, path)
	return err == nil && filepath.IsLocal(rest)
}
