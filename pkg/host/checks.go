package host

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// PluginDir is where the agent's unit installs cilium-cni, and where the deb and rpm packages put netreap-cni.
const PluginDir = "/opt/cni/bin"

// Finding is what keeps a host from being a client.
type Finding struct {
	Check   string `json:"check"`
	Problem string `json:"problem"`
	Fix     string `json:"fix"`
}

// Check looks at all that a client needs, except Nomad. ranges are the cluster's, which the host's networks must not overlap.
func Check(ctx context.Context, ranges ...netip.Prefix) (found []Finding) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	find := func(check string, err error, fix string) {
		if err != nil {
			found = append(found, Finding{check, err.Error(), fix})
		}
	}
	release, err := os.ReadFile("/proc/sys/kernel/osrelease")
	if err == nil {
		err = CheckKernel(strings.TrimSpace(string(release)))
	}
	find("kernel", err, "use Linux 5.10 or later")
	find("systemd", Systemctl(ctx, "show", "--property=Version"), "use a host with systemd, or install by hand as docs/own-etcd.md says")
	_, err = run(ctx, "docker", "version", "--format={{.Server.Version}}")
	find("docker", err, "install Docker and start it")
	_, err = exec.LookPath("netreap")
	find("netreap", err, "install netreap's package")
	_, err = exec.LookPath(filepath.Join(PluginDir, "netreap-cni"))
	find("cni", err, "install netreap's package")
	_, err = exec.LookPath(filepath.Join(PluginDir, "portmap"))
	find("cni", err, "put the CNI reference plugins, 1.3.0 or later, in "+PluginDir+", as for Nomad's bridge mode")
	version, err := run(ctx, "iptables", "--version")
	if err == nil && !strings.Contains(version, "nf_tables") {
		err = fmt.Errorf("the host has %s, and Cilium's image writes to nf_tables", version)
	}
	find("iptables", err, "install iptables, and run `update-alternatives --set iptables /usr/sbin/iptables-nft`")
	for _, family := range []string{"-4", "-6"} {
		routes, err := run(ctx, "ip", family, "-json", "route", "show", "table", "all")
		if err == nil {
			err = CheckRoutes(routes, ranges)
		}
		find("networks", err, "move that network, or make the cluster with another --ipv4-pool, --ipv6-pool or --service-cidr")
	}
	return found
}

// CheckKernel takes a release as uname prints it. Red Hat's 4.18 has what Cilium needs.
func CheckKernel(release string) error {
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil || major*1000+minor < 5010 && !strings.Contains(release, ".el8") {
		return fmt.Errorf("the kernel %q is too old for Cilium", release)
	}
	return nil
}

// CheckRoutes finds a route that overlaps one of the ranges, in the output of `ip -json route`.
// A route through a gateway does no harm if it is wider than the range.
func CheckRoutes(text string, ranges []netip.Prefix) error {
	var routes []struct{ Dst, Dev, Gateway string }
	if err := json.Unmarshal([]byte(text), &routes); err != nil {
		return fmt.Errorf("reading the routes: %w", err)
	}
	for _, route := range routes {
		to, err := netip.ParsePrefix(route.Dst)
		if address, lone := netip.ParseAddr(route.Dst); lone == nil {
			to, err = address.Prefix(address.BitLen())
		}
		if err != nil || strings.HasPrefix(route.Dev, "cilium_") || strings.HasPrefix(route.Dev, "lxc") {
			continue
		}
		for _, own := range ranges {
			if own.Overlaps(to) && (route.Gateway == "" || to.Bits() >= own.Bits()) {
				return fmt.Errorf("the host's network %s, on %s, overlaps the cluster's %s", to, route.Dev, own)
			}
		}
	}
	return nil
}
