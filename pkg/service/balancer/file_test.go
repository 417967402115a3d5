package balancer

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/service"
)

func content() Content {
	at := func(target string, health service.Health) service.Instance {
		place := netip.MustParseAddrPort(target)
		return service.Instance{Allocation: target + string(health), Address: place.Addr(), Port: place.Port(), ServicePort: 80, Health: health}
	}
	return Content{Resolvers: []netip.AddrPort{netip.MustParseAddrPort("10.0.0.9:53")}, Services: []service.Service{
		service.Assemble(service.Name{Namespace: "shop", Service: "web"}, netip.MustParseAddr("10.127.0.1"), nil, []service.Instance{
			at("10.0.0.1:8080", service.Healthy), at("10.0.0.1:8080", service.Stopping), at("10.0.0.2:8080", service.Failing),
			at("192.0.2.1:20001", service.Stopping), at("192.0.2.2:1", service.Unusable), at("[fd00::1]:8080", service.Healthy),
		}),
	}}
}

func TestOnlyHealthyInstancesServe(t *testing.T) {
	var f file
	require.NoError(t, json.Unmarshal(content().Encode(), &f))
	var got []string
	for _, slice := range f.Endpoints {
		for _, backend := range slice.Endpoints {
			assert.Equal(t, *backend.Conditions.Ready, *backend.Conditions.Serving)
			for _, port := range slice.Ports {
				name := slice.Namespace + "/" + slice.Labels["kubernetes.io/service-name"]
				got = append(got, fmt.Sprint(name, " ", backend.Addresses[0], " ", *port.Port, *port.Protocol, " ", *backend.Conditions.Serving))
			}
		}
	}
	assert.ElementsMatch(t, []string{
		"_netreap/dns 10.0.0.9 53TCP true", "_netreap/dns 10.0.0.9 53UDP true",
		"shop/web:80 10.0.0.1 8080TCP true", "shop/web:80 10.0.0.1 8080UDP true",
		"shop/web:80 10.0.0.2 8080TCP false", "shop/web:80 10.0.0.2 8080UDP false",
		"shop/web:80 192.0.2.1 20001TCP false", "shop/web:80 192.0.2.1 20001UDP false",
	}, got)
}

func TestInvariant5AFileOfOthersIsLeftAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "services.json")
	own := content().Encode()
	load := func(text string) (Content, error) {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
		return Load(path)
	}
	for _, empty := range []string{"", "{}", "{}\r\n", `{"services": []}`, string(own[:len(own)/2])} {
		found, err := load(empty)
		require.NoError(t, err)
		assert.Zero(t, found)
	}
	for _, foreign := range []string{`{"services": [{"metadata": {"name": "mine"}}]}`, "\ufeff" + `{"services": [{"metadata": {"name": "mine"}}]}`, "services:\n- metadata: {name: mine}"} {
		_, err := load(foreign)
		assert.ErrorIs(t, err, ErrForeign, foreign)
	}
	found, err := load(string(own))
	require.NoError(t, err)
	assert.Equal(t, own, found.Encode(), "a restart must write nothing")
}

func TestDatapath(t *testing.T) {
	c, d := content(), Datapath{}
	set := func(frontend string, backends ...netip.AddrPort) {
		for _, protocol := range []string{"TCP", "UDP"} {
			d[agent.Frontend{Address: netip.MustParseAddrPort(frontend), Protocol: protocol}] = backends
		}
	}
	set("169.254.53.1:53", c.Resolvers...)
	set("169.254.53.2:53")
	assert.False(t, d.Serves(c.Services[0]))
	assert.Contains(t, d.Differs(c), "does not balance shop/web:80")
	set("10.127.0.1:80", netip.MustParseAddrPort("10.0.0.2:8080"))
	assert.True(t, d.Serves(c.Services[0]))
	assert.Contains(t, d.Differs(c), "other instances")
	set("10.127.0.1:80", netip.MustParseAddrPort("10.0.0.1:8080"))
	assert.Empty(t, d.Differs(c))
}

func TestCheckAgent(t *testing.T) {
	for want, c := range map[string]struct {
		minor    int
		balancer agent.Balancer
		able     bool
	}{
		"upgrade it to 1.18":   {17, agent.Balancer{}, false},
		"no --lb-state-file":   {18, agent.Balancer{}, false},
		"ends in .json":        {20, agent.Balancer{File: "/a.yaml"}, false},
		"1s without a change,": {20, agent.Balancer{File: "/a.json", Interval: time.Second}, true},
	} {
		s := agent.Settings{Balancer: c.balancer, Network: agent.Network{Router: netip.MustParseAddr("10.0.0.9")}}
		s.Features.Minor = c.minor
		able, problems := CheckAgent(s)
		assert.Equal(t, c.able, able, want)
		require.Len(t, problems, 1)
		assert.ErrorContains(t, problems[0], want)
		assert.ErrorContains(t, problems[0], Flags)
	}
}
