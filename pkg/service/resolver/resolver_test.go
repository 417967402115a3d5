package resolver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/service"
)

// fixed is a catalogue of three services, that notes who uses them.
type fixed struct {
	mu    sync.Mutex
	users []string
	held  bool
}

func (f *fixed) Exists(ctx context.Context, name service.Name) error {
	_, err := f.Find(ctx, name)
	return err
}

func (*fixed) Find(_ context.Context, name service.Name) (service.Service, error) {
	instances := []service.Instance{
		{Address: netip.MustParseAddr("10.0.0.1"), Address6: netip.MustParseAddr("fd00::1"), Port: 8080, Health: service.Healthy},
		{Address: netip.MustParseAddr("10.0.0.2"), Port: 8080, Health: service.Failing},
	}
	switch name.Namespace + "/" + name.Service {
	case "shop/web":
	case "shop/mapped":
		instances = instances[:1]
		instances[0].ServicePort = 80
	case "shop/many":
		for n := range byte(100) {
			instances = append(instances, service.Instance{Address: netip.AddrFrom4([4]byte{10, 1, 0, n}), Port: 80, Health: service.Healthy})
		}
	case "shop/unsure":
		return service.Service{}, errors.New("the kvstore is away")
	default:
		return service.Service{}, ErrNoService
	}
	return service.Assemble(name, netip.MustParseAddr("10.127.0.1"), nil, instances), nil
}

func (f *fixed) Use(ctx context.Context, name service.Name, user netip.Addr) (service.Service, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.users = append(f.users, user.String())
	return f.Find(ctx, name)
}

func (f *fixed) WorksOn(context.Context, string, service.Name) bool { return f.held }

// serve listens on one port of a loopback address, for UDP and TCP.
func serve(t *testing.T, handler dns.Handler) (address netip.AddrPort, stop func()) {
	var streams net.Listener
	var packets net.PacketConn
	for err := assert.AnError; err != nil; {
		streams, err = net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		if packets, err = net.ListenPacket("udp", streams.Addr().String()); err != nil {
			require.NoError(t, streams.Close())
		}
	}
	for _, server := range []*dns.Server{{Listener: streams, Handler: handler}, {PacketConn: packets, Handler: handler}} {
		go func() { _ = server.ActivateAndServe() }()
	}
	stop = func() { _, _ = streams.Close(), packets.Close() }
	t.Cleanup(stop)
	return netip.MustParseAddrPort(streams.Addr().String()), stop
}

// ask gives the answers' data, or else the code.
func ask(t *testing.T, r *Resolver, from string, onHost bool, name string, kind uint16) string {
	reply, _ := r.respond(t.Context(), new(dns.Msg).SetQuestion(name+".", kind), netip.MustParseAddr(from), "udp", onHost)
	_, err := reply.Pack()
	require.NoError(t, err)
	var data []string
	for _, record := range reply.Answer {
		assert.Equal(t, name+".", record.Header().Name)
		data = append(data, strings.TrimPrefix(record.String(), record.Header().String()))
	}
	if slices.Sort(data); len(data) == 0 {
		return dns.RcodeToString[reply.Rcode]
	}
	return strings.Join(data, ", ")
}

func record(address netip.AddrPort, ranges ...string) (r service.Resolver) {
	for _, text := range ranges {
		r.Ranges = append(r.Ranges, netip.MustParsePrefix(text))
	}
	r.Address = address
	return r
}

func newResolver(fleet *Fleet, upstreams ...netip.AddrPort) (*Resolver, *fixed) {
	catalogue := &fixed{}
	return &Resolver{Catalogue: catalogue, Fleet: func() *Fleet { return fleet }, Upstreams: func() []netip.AddrPort { return upstreams }}, catalogue
}

func TestAnswers(t *testing.T) {
	const target, zone = "10-0-0-1.web.shop.service.nomad", ".shop.service.nomad"
	r, catalogue := newResolver(NewFleet("a", record(netip.MustParseAddrPort("10.0.0.9:53"), "10.0.0.0/24", "192.0.2.1/32"), nil))
	for _, c := range []struct {
		name           string
		kind           uint16
		workload, host string
	}{
		{"WeB" + zone, dns.TypeA, "10.127.0.1", "10.0.0.1"},
		{"web" + zone, dns.TypeAAAA, "NOERROR", "fd00::1"},
		{"web" + zone, dns.TypeTXT, "NOERROR", "NOERROR"},
		{"mapped" + zone, dns.TypeA, "10.127.0.1", "NOERROR"},
		{"web" + zone, dns.TypeSRV, "1 1 8080 " + target + ".", ""},
		{"_web._tcp" + zone, dns.TypeSRV, "1 1 8080 " + target + ".", ""},
		{"_http._udp.web" + zone, dns.TypeSRV, "1 1 8080 " + target + ".", ""},
		{"_web._tcp" + zone, dns.TypeA, "NOERROR", ""},
		{target, dns.TypeA, "10.0.0.1", ""},
		{target, dns.TypeAAAA, "fd00::1", ""},
		{"10-0-0-7.web" + zone, dns.TypeA, "NXDOMAIN", ""},
		{"web.bank.service.nomad", dns.TypeA, "NXDOMAIN", ""},
		{"web.bank.service.nomad", dns.TypeAAAA, "NXDOMAIN", ""},
		{"www.web" + zone, dns.TypeA, "NXDOMAIN", ""},
		{`web\.shop.service.nomad`, dns.TypeA, "NOERROR", ""},
		{"a.b.c.d.web" + zone, dns.TypeA, "NXDOMAIN", ""},
		{"shop.service.nomad", dns.TypeA, "NOERROR", ""},
		{"service.nomad", dns.TypeA, "NOERROR", ""},
		{"unsure" + zone, dns.TypeA, "SERVFAIL", ""},
	} {
		assert.Equal(t, c.workload, ask(t, r, "10.0.0.5", false, c.name, c.kind), c.name)
		if c.host == "" {
			c.host = c.workload
		}
		assert.Equal(t, c.host, ask(t, r, "127.0.0.1", true, c.name, c.kind), c.name)
		assert.Equal(t, "REFUSED", ask(t, r, "192.0.2.2", false, c.name, c.kind))
	}
	catalogue.users = nil
	for _, from := range []string{"10.0.0.5", "10.0.0.9", "192.0.2.1"} {
		ask(t, r, from, false, "web"+zone, dns.TypeA)
	}
	assert.Equal(t, []string{"10.0.0.5", "invalid IP", "invalid IP"}, catalogue.users, "a DNS proxy may ask for any workload")
}

func TestALongAnswerNeedsTCP(t *testing.T) {
	r, _ := newResolver(NewFleet("a", service.Resolver{}, nil))
	address, _ := serve(t, r.ForHost(t.Context()))
	for network, whole := range map[string]bool{"udp": false, "tcp": true} {
		reply, _, err := (&dns.Client{Net: network}).Exchange(new(dns.Msg).SetQuestion("many.shop.service.nomad.", dns.TypeSRV), address.String())
		require.NoError(t, err)
		assert.Equal(t, whole, !reply.Truncated)
		assert.Equal(t, whole, len(reply.Answer) == 101)
	}
}

func TestOutsideNamesGoToTheFirstServerThatHelps(t *testing.T) {
	answering := func(code int) netip.AddrPort {
		address, _ := serve(t, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) { _ = w.WriteMsg(new(dns.Msg).SetRcode(query, code)) }))
		return address
	}
	dead, stop := serve(t, dns.NewServeMux())
	stop()
	fleet := NewFleet("a", record(netip.AddrPort{}, "10.0.0.0/24"), nil)
	r, _ := newResolver(fleet, dead, answering(dns.RcodeServerFailure), answering(dns.RcodeNameError), answering(dns.RcodeSuccess))
	assert.Equal(t, "NXDOMAIN", ask(t, r, "10.0.0.5", false, "myservice.nomad", dns.TypeA))
	assert.Equal(t, "REFUSED", ask(t, r, "192.0.2.2", false, "example.com", dns.TypeA))
	r, _ = newResolver(fleet, dead)
	assert.Equal(t, "SERVFAIL", ask(t, r, "10.0.0.5", false, "example.com", dns.TypeA))
}

func TestAStandbyGivesOnlyAddressesThatWorkOnTheAskersNode(t *testing.T) {
	const web = "web.shop.service.nomad"
	all := map[string]service.Resolver{"standby": record(netip.AddrPort{}, "10.0.1.0/24", "127.0.0.1/32")}
	home, atHome := newResolver(NewFleet("home", record(netip.AddrPort{}, "10.0.0.0/24"), all))
	address, stop := serve(t, home.ForWorkloads(t.Context()))
	all["home"] = record(address, "10.0.0.0/24")
	standby, atStandby := newResolver(NewFleet("standby", all["standby"], all))

	assert.Equal(t, "10.127.0.1", ask(t, standby, "10.0.0.5", false, web, dns.TypeA))
	atHome.mu.Lock()
	assert.Equal(t, []string{"10.0.0.5"}, atHome.users)
	atHome.mu.Unlock()

	stop()
	assert.Equal(t, "10.0.0.1", ask(t, standby, "10.0.0.5", false, web, dns.TypeA))
	assert.Equal(t, "SERVFAIL", ask(t, standby, "10.0.0.5", false, "mapped.shop.service.nomad", dns.TypeA))
	atStandby.held = true
	assert.Equal(t, "10.127.0.1", ask(t, standby, "10.0.0.5", false, web, dns.TypeA))
	assert.Empty(t, atStandby.users)
}

func TestInvariant8ANodeThatLeavesChangesFewStandbys(t *testing.T) {
	all := map[string]service.Resolver{}
	for n := range byte(200) {
		all[fmt.Sprint("node", n)] = record(netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, n, 1}), 53))
	}
	choices := func() map[string][]netip.AddrPort {
		chosen := map[string][]netip.AddrPort{}
		for node, own := range all {
			chosen[node] = NewFleet(node, own, all).Standbys()
			require.Len(t, chosen[node], standbys)
			require.NotContains(t, chosen[node], own.Address)
		}
		return chosen
	}
	before := choices()
	leaves := before["node0"][0]
	all[fmt.Sprint("node", leaves.Addr().As4()[2])] = service.Resolver{Address: leaves, Away: true}
	changed := 0
	for node, after := range choices() {
		assert.NotContains(t, after, leaves)
		if !slices.Equal(before[node], after) {
			changed++
		}
	}
	assert.Less(t, changed, 10)
}
