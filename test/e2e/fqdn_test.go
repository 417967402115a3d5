//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/test/lab"
)

func TestFQDN(t *testing.T) {
	const allowed, other = "allowed.example.test", "other.example.test"
	addrs := map[string]netip.Addr{allowed: netip.MustParseAddr("192.0.2.1"), other: netip.MustParseAddr("192.0.2.2")}
	for _, agent := range []lab.Version{lab.Cilium120, lab.Cilium115} {
		t.Run(string(agent), func(t *testing.T) {
			s := startSite(t, lab.Options{Agent: agent, L7Proxy: true}, inEtcd)
			serveNamesOnHub(t, s.Hub, addrs)
			to := func(name string, pass bool) lab.Expectation {
				return lab.Expectation{Name: "friend to " + name, From: s.friend, To: netip.AddrPortFrom(addrs[name], portA), Pass: pass}
			}
			awaitVerdicts(t, to(allowed, true), to(other, true))

			s.put(t, "names", fmt.Sprintf(`[{"endpointSelector": %s, "egress": [
				{"toPorts": [{"ports": [{"port": "53", "protocol": "UDP"}], "rules": {"dns": [{"matchPattern": "*"}]}}]},
				{"toFQDNs": [{"matchName": %q}]}]}]`, jobSelector("friend"), allowed))
			s.sync(t)
			awaitVerdicts(t, to(allowed, false), to(other, false))

			for name := range addrs {
				awaitThat(t, "a lookup of "+name, func() error { return lookUpOnHub(s.friend, name) })
			}
			awaitVerdicts(t, to(allowed, true), to(other, false))
		})
	}
}

// serveNamesOnHub gives the hub the addresses, and a DNS server that knows their names.
func serveNamesOnHub(t *testing.T, hub *lab.Host, addrs map[string]netip.Addr) {
	t.Helper()
	names := dns.NewServeMux()
	names.HandleFunc(".", func(w dns.ResponseWriter, query *dns.Msg) {
		_ = w.WriteMsg(new(dns.Msg).SetRcode(query, dns.RcodeNameError))
	})
	for name, addr := range addrs {
		_, err := hub.Run(t.Context(), "ip", "addr", "add", addr.String(), "dev", "lo")
		require.NoError(t, err)
		names.HandleFunc(dns.Fqdn(name), func(w dns.ResponseWriter, query *dns.Msg) {
			reply := new(dns.Msg).SetReply(query)
			header := dns.RR_Header{Name: dns.Fqdn(name), Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 3600}
			if reply.RecursionAvailable = true; query.Question[0].Qtype == dns.TypeA {
				reply.Answer = []dns.RR{&dns.A{Hdr: header, A: addr.AsSlice()}}
			}
			_ = w.WriteMsg(reply) // The client reports a missing answer.
		})
	}
	server := &dns.Server{Handler: names}
	require.NoError(t, hub.Netns().Do(func() (err error) {
		server.PacketConn, err = net.ListenPacket("udp4", hub.Port(53).String())
		return err
	}))
	ended := make(chan error, 1)
	go func() { ended <- server.ActivateAndServe() }()
	t.Cleanup(func() {
		require.NoError(t, server.Shutdown())
		require.NoError(t, <-ended)
	})
}

func lookUpOnHub(from lab.Alloc, name string) error {
	return from.Netns().Do(func() error {
		reply, err := dns.Exchange(new(dns.Msg).SetQuestion(dns.Fqdn(name), dns.TypeA), lab.HubIP+":53")
		if err == nil && len(reply.Answer) == 0 {
			return errors.New("no answer: " + dns.RcodeToString[reply.Rcode])
		}
		return err
	})
}
