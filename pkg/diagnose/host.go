package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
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

func (r *run) checkHost(ctx context.Context) {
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
		r.checkCNI(ctx)
	}
}

func (r *run) checkCNI(ctx context.Context) {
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
		if !network.DisableCheck {
			r.find(CNICheck, network.file, "Nomad runs CHECK when its client restarts, and destroys an allocation's network if the agent is down just then",
				`use a .conflist with "disableCheck": true, and restart the Nomad client`)
		}
		for _, plugin := range network.programs() {
			if !installed(plugin, path) {
				r.find(CNIPlugin, plugin, fmt.Sprintf("%s needs this plugin, and it is no program in %s, so allocations cannot start", network.file, path),
					"install it there and restart the Nomad client; if its cni_path is another folder, set --cni-path")
			}
		}
	}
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
			names = append(names, "cilium-cni")
		}
	}
	return names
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
