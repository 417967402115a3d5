package lockout

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/policy"
)

// network is that of the node 192.0.2.11, whose name server knows one name unless it is cut off.
type network struct{ cutOff bool }

func (n network) Resolve(context.Context, string) ([]netip.Addr, bool, error) {
	if n.cutOff {
		return nil, true, errors.New("no answer")
	}
	return []netip.Addr{netip.MustParseAddr("192.0.2.1")}, true, nil
}

func (network) NameServers() []netip.Addr { return []netip.Addr{netip.MustParseAddr("192.0.2.53")} }
func (network) IsLocal(addr netip.Addr) bool {
	return addr.IsLoopback() || addr.String() == "192.0.2.11"
}
func (network) CIDRsMatchNodes() bool { return false }

func (network) Way(_ context.Context, addr netip.Addr) Way {
	return Way{Connection: policy.Connection{Addr: addr, Labels: []string{policy.LabelWorld}}}
}

func members(addresses ...string) func(context.Context) ([]string, error) {
	return func(context.Context) ([]string, error) { return addresses, nil }
}

func described(needs []Need) (texts []string) {
	for _, need := range needs {
		texts = append(texts, need.String())
	}
	return texts
}

func TestSurvey(t *testing.T) {
	for name, c := range map[string]struct {
		service Service
		needs   []string
	}{
		"remote servers": {Service{Entrances: []string{"192.0.2.1:2379", "192.0.2.2:2379"}}, []string{"it (TCP 192.0.2.1:2379, TCP 192.0.2.2:2379)"}},
		"by name": {Service{Entrances: []string{"etcd.example:2379"}},
			[]string{"it (TCP 192.0.2.1:2379)", "the name servers that resolve etcd.example (UDP 192.0.2.53:53)"}},
		"through an agent on the node": {Service{Entrances: []string{"127.0.0.1:8500"}, Members: members("192.0.2.1:8300"), Relayed: true},
			[]string{"the servers of it (TCP 192.0.2.1:8300)"}},
		"servers unknown": {Service{Members: members(), ClientPort: 4647}, []string{"the servers of it (TCP port 4647)"}},
		"a member on the node": {Service{Entrances: []string{"192.0.2.11:2379"}, Members: members("192.0.2.11:2380", "192.0.2.12:2380")}, []string{
			"the other servers of it (TCP 192.0.2.12:2380)",
			"the other servers of it, which connect to this one (from 192.0.2.12 to TCP port 2380)",
			"the other nodes, which reach it on this one at port 2379 (TCP port 2379)",
		}},
		"a port that is both an entrance and a member's": {Service{Entrances: []string{"192.0.2.11:2379", "192.0.2.11:2479"}, Members: members("192.0.2.11:2379"), Relayed: true}, []string{
			"the other nodes, which reach it on this one at port 2379 (TCP port 2379)",
			"the other nodes, which reach it on this one at port 2479 (TCP port 2479)",
		}},
	} {
		c.service.Name = "it"
		needs, _ := Survey(t.Context(), network{}, []Service{c.service}, Known{})
		require.Equal(t, c.needs, described(needs), name)
	}
}

func TestANodeThatIsCutOffKnowsWhereItsServersWere(t *testing.T) {
	services := []Service{{Name: kvstore, Entrances: []string{"etcd.example:2379"}}, {Name: nomad, Members: members("192.0.2.2:4647"), ClientPort: 4647}}
	before, known := Survey(t.Context(), network{}, services, Known{})
	services[1].Members = func(context.Context) ([]string, error) { return nil, errors.New("no answer") }
	after, _ := Survey(t.Context(), network{cutOff: true}, services, known)
	require.Equal(t, before, after)
}

func TestAServerOnTheNodeNeedsIngress(t *testing.T) {
	needs, _ := Survey(t.Context(), network{}, []Service{{Name: kvstore, Entrances: []string{"192.0.2.11:2379"}, Members: members("192.0.2.11:2380")}}, Known{})
	site := Site{Needs: needs, Labels: []string{policy.LabelHost}, Agent: policy.Newest()}
	_, refusals := site.Admit(Set{}, hostRules(t, "a", sshOnly))
	require.Len(t, refusals, 1)
	_, refusals = site.Admit(Set{}, hostRules(t, "a", sshOnly, "remedy", refusals[0].Need.Entry()))
	require.Empty(t, refusals)
}

func TestAnAnswerOfAnySortIsNoSilence(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	needs := []Need{tcp(kvstore, policy.LabelWorld, "127.0.0.1", netip.MustParseAddrPort(listener.Addr().String()).Port())}
	require.Empty(t, Silent(t.Context(), needs))
	require.NoError(t, listener.Close())
	require.Empty(t, Silent(t.Context(), needs), "a server that refuses is down, and not cut off")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.Equal(t, []string{kvstore}, Silent(ctx, needs))
}
