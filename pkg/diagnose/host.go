package diagnose

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cilium/cilium/pkg/mountinfo"
	"github.com/containernetworking/cni/libcni"

	"github.com/netreap/netreap/pkg/nomad"
)

// Nomad's defaults.
const (
	defaultCNIPath      = "/opt/cni/bin"
	defaultCNIConfigDir = "/opt/cni/config"
)

var errContained = errors.New("this process is in a container; run `netreap doctor --local` on the host")

// CompleteOnHost adds the checks that an operator in a container had to leave out of its report, if this process is on its host.
func CompleteOnHost(ctx context.Context, target Target, theirs Report) Report {
	leftOut := func(skipped string) bool { return strings.HasSuffix(skipped, errContained.Error()) }
	if !slices.ContainsFunc(theirs.Skipped, leftOut) || target.Agent == nil || !target.Agent.Listening(ctx) {
		return theirs
	}
	theirs.Skipped = slices.DeleteFunc(slices.Clone(theirs.Skipped), leftOut)
	r := &run{Target: target, Report: theirs, counts: map[Check]int{}}
	r.checkHost(ctx, true) // An operator in a container is taken to mean that the client has Docker.
	return r.Report
}

func (r *run) checkHost(ctx context.Context, docker bool) {
	mounts, err := mountinfo.GetMountInfo()
	root := slices.IndexFunc(mounts, func(m *mountinfo.MountInfo) bool { return m.MountPoint == "/" })
	// A container or a chroot sees neither the host's mounts nor Nomad's folders.
	contained := err == nil && (root < 0 || mounts[root].FilesystemType == "overlay") &&
		!slices.ContainsFunc(mounts, func(m *mountinfo.MountInfo) bool { return m.MountPoint == "/run" })
	switch {
	case slices.ContainsFunc(mounts, func(m *mountinfo.MountInfo) bool { return m.FilesystemType == "bpf" }):
	case err != nil || contained:
		r.skip("the bpf file system", cmp.Or(err, errContained))
	default:
		r.find(BPFFS, "/sys/fs/bpf", "no bpf file system is mounted, so a restart of the agent can lose its maps and cut connections",
			"run `mount -t bpf bpf /sys/fs/bpf`, add it to /etc/fstab, and restart the agent")
	}
	if contained && r.CNI == (nomad.CNIFolders{}) {
		r.skip("the CNI plugin and config", errContained)
	} else {
		r.checkCNI(ctx, docker)
	}
}

const withoutCheck = "so after a reboot each Docker group runs with no network until netreap has had it replaced"

// checkNomadsCheck finds a client with Docker that cannot notice a lost network. It says whether the client has Docker.
func (r *run) checkNomadsCheck(ctx context.Context) (docker bool) {
	id := cmp.Or(r.NomadNodeID, r.Own.NomadID)
	var attributes nomad.Attributes
	err := promptly(ctx, func(ctx context.Context) (err error) {
		if id == "" {
			id, err = r.Nomad.LocalNode(ctx)
		}
		if err == nil {
			attributes, err = r.Nomad.Attributes(ctx, id)
		}
		return err
	})
	if err != nil {
		r.skip("whether Nomad runs CNI's CHECK", err)
	} else if why := attributes.CNICheck(); why != nil && attributes.RunsDocker() {
		r.find(CNICheckOff, "the Nomad client", fmt.Sprintf("it does not run CNI's CHECK, since %v, %s", why, withoutCheck), "install that, and restart the Nomad client")
	}
	return attributes.RunsDocker()
}

func (r *run) checkCNI(ctx context.Context, docker bool) {
	var asked nomad.CNIFolders
	var unknown error
	if r.CNI.CNIPath == "" || r.CNI.CNIConfigDir == "" {
		asked, unknown = r.Nomad.LocalCNIFolders(ctx)
	}
	dir := cmp.Or(r.CNI.CNIConfigDir, asked.CNIConfigDir, defaultCNIConfigDir)
	path := cmp.Or(r.CNI.CNIPath, asked.CNIPath, defaultCNIPath)
	networks := r.ciliumNetworks(dir)
	if len(networks) == 0 {
		if unknown != nil && r.CNI.CNIConfigDir == "" && r.offersCNI(ctx) {
			r.skip("the CNI plugin and config", errors.New("they are not in Nomad's default folders: set --cni-path and --cni-config-dir"))
			return
		}
		r.find(CNIConfig, dir, "no CNI config there uses cilium-cni or netreap-cni, so no job can join Cilium's network",
			"copy cilium.conflist there and restart the Nomad client; if its cni_config_dir is another folder, set --cni-config-dir")
		return
	}
	for _, network := range networks {
		switch {
		case !network.DisableCheck && (!slices.Contains(network.programs(), "netreap-cni") || !answersCheck(ctx, path)):
			r.find(CNICheck, network.file, "Nomad runs CHECK when its client restarts, and destroys an allocation's network if the agent is down just then",
				`install this release's netreap-cni with its cilium.conflist, or set "disableCheck": true in a .conflist, and restart the Nomad client`)
		case network.DisableCheck && docker:
			r.find(CNICheckOff, network.file, `it has "disableCheck": true, `+withoutCheck,
				"install this release's netreap-cni, then its cilium.conflist, and restart the Nomad client")
		}
		for _, plugin := range network.programs() {
			if !installed(plugin, path) {
				r.find(CNIPlugin, plugin, fmt.Sprintf("%s needs this plugin, and it is no program in %s, so allocations cannot start", network.file, path),
					"install it there and restart the Nomad client; if its cni_path is another folder, set --cni-path")
			}
		}
	}
}

// answersCheck says whether the installed netreap-cni answers CHECK itself. It sends a CHECK with no
// network namespace: this release's plugin succeeds, and an older one hands it to cilium-cni, which fails.
func answersCheck(ctx context.Context, path string) bool {
	for _, dir := range filepath.SplitList(path) {
		if installed("netreap-cni", dir) {
			return promptly(ctx, func(ctx context.Context) error {
				plugin := exec.CommandContext(ctx, filepath.Join(dir, "netreap-cni"))
				plugin.Env = []string{"CNI_COMMAND=CHECK"}
				return plugin.Run()
			}) == nil
		}
	}
	// That it is missing is a finding of its own.
	return true
}

// offersCNI says whether Nomad has found some CNI network on this node.
func (r *run) offersCNI(ctx context.Context) bool {
	if r.NomadNodeID == "" {
		return false
	}
	modes, err := r.Nomad.NetworkModes(ctx, r.NomadNodeID)
	return err != nil || slices.ContainsFunc(modes, func(mode string) bool { return strings.HasPrefix(mode, "cni/") })
}

type network struct {
	*libcni.NetworkConfigList
	file string
}

func (n network) programs() (names []string) {
	for _, plugin := range n.Plugins {
		if names = append(names, plugin.Network.Type); plugin.Network.Type == "netreap-cni" {
			var entry struct{ Run string }
			_ = json.Unmarshal(plugin.Bytes, &entry) // libcni has read it.
			names = append(names, cmp.Or(entry.Run, "cilium-cni"))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (r *run) ciliumNetworks(dir string) (networks []network) {
	files, err := libcni.ConfFiles(dir, []string{".conf", ".conflist", ".json"})
	if err != nil {
		r.skip("the CNI configs", err)
	}
	for _, file := range files {
		list, err := readNetwork(file)
		if err != nil {
			r.find(CNIConfig, file, "it is no valid CNI config: "+err.Error(), "correct or remove it, and restart the Nomad client")
		} else if n := (network{list, file}); slices.Contains(n.programs(), "cilium-cni") {
			networks = append(networks, n)
		}
	}
	return networks
}

func readNetwork(file string) (*libcni.NetworkConfigList, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	if filepath.Ext(file) == ".conflist" {
		return libcni.NetworkConfFromBytes(data)
	}
	plugin, err := libcni.NetworkPluginConfFromBytes(data)
	return &libcni.NetworkConfigList{Plugins: []*libcni.PluginConfig{plugin}}, err
}

func installed(plugin, path string) bool {
	return slices.ContainsFunc(filepath.SplitList(path), func(dir string) bool {
		info, err := os.Stat(filepath.Join(dir, plugin))
		return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
	})
}
