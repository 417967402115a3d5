package agent

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Network is an agent's settings that decide what a workload's policy sees of its peers.
type Network struct {
	// Ranges hold the addresses of the node's workloads.
	Ranges []netip.Prefix
	// Router is the IPv4 address of its HostLink.
	Router netip.Addr
	// AllowLocalhost is --allow-localhost=always, and DualStack is --enable-ipv6.
	AllowLocalhost, DualStack bool
	// Unusual are the flags that send packets another way than through a tunnel and iptables, as "--name=value".
	Unusual []string
}

// networkFlags are those that Network is made of. field is the name in GET /config of Cilium 1.15, which has them all there.
var networkFlags = []struct {
	name, field string
	usual       []string
}{
	{name: "allow-localhost", field: "AllowLocalhost"},
	{name: "enable-ipv6", field: "EnableIPv6"},
	{"routing-mode", "RoutingMode", []string{"tunnel"}},
	{"enable-endpoint-routes", "EnableEndpointRoutes", []string{"false"}},
	{"enable-bpf-masquerade", "EnableBPFMasquerade", []string{"false"}},
	{"enable-ipv4-masquerade", "EnableIPv4Masquerade", []string{"true"}},
	{"enable-identity-mark", "EnableIdentityMark", []string{"true"}},
	{"install-iptables-rules", "InstallIptRules", []string{"true"}},
	{"kube-proxy-replacement", "KubeProxyReplacement", []string{"false", "disabled"}},
}

// read takes each flag from the agent's list of "name:value", or with no list from the fields of its config.
func (n *Network) read(flags []string, fields map[string]json.RawMessage) {
	for _, flag := range networkFlags {
		value := strings.Trim(string(fields[flag.field]), `"`)
		if at := slices.IndexFunc(flags, func(setting string) bool { return strings.HasPrefix(setting, flag.name+":") }); at >= 0 {
			value = flags[at][len(flag.name)+1:]
		}
		switch value = strings.ToLower(value); {
		case flag.name == "allow-localhost":
			n.AllowLocalhost = value == "always"
		case flag.name == "enable-ipv6":
			n.DualStack = value == "true"
		case value != "" && !slices.Contains(flag.usual, value):
			n.Unusual = append(n.Unusual, "--"+flag.name+"="+value)
		}
	}
}

// HostLink is the device that every agent makes on its node.
const HostLink = "cilium_host"

// LinkOf names the node's end of the link that cilium-cni makes for one of Nomad's allocations.
func LinkOf(allocationID string) string {
	sum := sha256.Sum256([]byte(allocationID + ":eth0"))
	return fmt.Sprintf("lxc%x", sum[:6])
}
