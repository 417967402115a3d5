package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/grant"
)

// The host's name servers are in the first of these files that names one which a task can reach. The second is systemd-resolved's.
var resolvConfs = []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"}

var namespaceLabel = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)

// dnsResult is the part of a CNI result from which Nomad writes a task's resolv.conf.
type dnsResult struct {
	Nameservers []string `json:"nameservers"`
	Search      []string `json:"search,omitempty"`
	Options     []string `json:"options"`
}

// withResolver adds the task's name servers to an ADD's result, if the node has services: its own node's resolver,
// then those of other nodes, and then the host's own, so that outside names resolve with every operator stopped.
func withResolver(ctx context.Context, result []byte, config config, cilium delegate, namespace string) []byte {
	var fields map[string]json.RawMessage
	if _, err := os.Stat(config.dnsFile); err != nil || json.Unmarshal(result, &fields) != nil || fields == nil {
		return result
	}
	host, search := hostResolver()
	// musl takes the timeout for all its attempts together, and the others for each server.
	dns := dnsResult{Nameservers: []string{grant.Resolver, grant.Standby}, Search: search, Options: []string{"ndots:1", "timeout:2", "attempts:3"}}
	if namespaceLabel.MatchString(namespace) {
		dns.Search = slices.Insert(dns.Search, 0, namespace+".service.nomad")
	}
	if host.IsValid() {
		if err := keepServicesFrom(ctx, host, cilium.env.get("CNI_NETNS")); err != nil {
			_, _ = fmt.Fprintf(cilium.stderr, "netreap-cni: %s resolves no outside name while no operator runs: %v\n", cilium.env.get("CNI_CONTAINERID"), err)
		} else {
			dns.Nameservers = append(dns.Nameservers, host.String())
		}
	}
	// Strings, and JSON that was just decoded, always marshal.
	fields["dns"], _ = json.Marshal(dns)
	result, _ = json.Marshal(fields)
	return result
}

// hostResolver finds the host's first IPv4 name server that is not on its loopback, and its search list.
func hostResolver() (server netip.Addr, search []string) {
	for _, path := range resolvConfs {
		text, _ := os.ReadFile(path) // An absent file names none.
		for line := range strings.Lines(string(text)) {
			line, _, _ = strings.Cut(line, "#")
			words := strings.Fields(line)
			if len(words) < 2 {
				continue
			}
			address, _ := netip.ParseAddr(words[1])
			switch {
			case words[0] == "nameserver" && address.Is4() && !address.IsLoopback() && !address.IsUnspecified() && !server.IsValid():
				server = address
			case words[0] == "search" || words[0] == "domain":
				search = slices.DeleteFunc(words[1:], func(domain string) bool { return domain == "." })
			}
		}
		if server.IsValid() {
			break
		}
	}
	return server, search
}

// keepServicesFrom drops the allocation's queries for services to the host's name server. musl, as in Alpine,
// asks all its name servers at once and takes the first answer, and that one's would be "no such name".
func keepServicesFrom(ctx context.Context, server netip.Addr, netns string) error {
	if netns == "" {
		return errors.New("there is no CNI_NETNS")
	}
	rule := exec.CommandContext(ctx, "nsenter", "--net="+netns, "iptables", "--wait", "--append", "OUTPUT", "--destination", server.String(),
		"--protocol", "udp", "--dport", "53", "--match", "string", "--algo", "bm", "--icase", "--hex-string", "|07|service|05|nomad|00|", "--jump", "DROP")
	if output, err := rule.CombinedOutput(); err != nil {
		return fmt.Errorf("running iptables: %w: %s", err, strings.TrimSpace(string(output)))
	}
	return nil
}
