package policy_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/servers"
	"github.com/netreap/netreap/test/sim"
)

const cluster = keys.Cluster("simulated")

// site is the world of one script.
type site struct {
	*sim.Node
	t *testing.T
	// cli and operator are binaries.
	cli, operator string
	etcd          *servers.EtcdServer
	kv, policies  store.Store
	// allocations are by job.
	allocations map[string]string
	// cliFlags and operatorFlags name the policy store, if that is not the kvstore.
	cliFlags, operatorFlags []string
	// faults says, by a part of a key, what becomes of the operator's requests to Consul for that key.
	faults sync.Map
	// steady are the verdicts that must hold in every state of the agent.
	steady []string
}

func newSite(t *testing.T, minor int, cli, operator string) *site {
	s := &site{t: t, cli: cli, operator: operator, etcd: servers.StartEtcd(t, servers.Options{}), allocations: map[string]string{}}
	s.kv = servers.Open(t, s.etcd.Settings)
	s.policies = s.kv
	var err error
	s.Node, err = sim.NewNode(minor, s.etcd.Settings)
	require.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.Log())
		}
		require.NoError(t, s.Close())
	})
	for _, job := range []string{"web", "friend", "stranger"} {
		s.allocations[job], err = s.Run(job, nil)
		require.NoError(t, err)
	}
	return s
}

// useConsul keeps the policies in Consul, which the operator reaches through a proxy that can fail.
func (s *site) useConsul() {
	settings := servers.Consul(s.t)
	s.policies = servers.Open(s.t, settings)
	address := settings.Options["consul.address"]
	target, err := url.Parse(address)
	require.NoError(s.t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		for s.faultFor(r.URL.Path+string(body)) == "hang" && r.Context().Err() == nil {
			pauseBriefly()
		}
		switch s.faultFor(r.URL.Path + string(body)) {
		case "deny":
			http.Error(w, "Permission denied", http.StatusForbidden)
		case "fail":
			http.Error(w, "No cluster leader", http.StatusInternalServerError)
		default:
			forward.ServeHTTP(w, r)
		}
	}))
	s.t.Cleanup(func() {
		require.NoError(s.t, s.StopOperator())
		proxy.Close()
	})
	s.cliFlags = []string{"--policy-store=consul", "--policy-store-opts=consul.address=" + address}
	s.operatorFlags = []string{"--policy-store=consul", "--policy-store-opts=consul.address=" + proxy.URL}
}

func (s *site) faultFor(request string) (found string) {
	for part, fault := range s.faults.Range {
		if strings.Contains(request, part.(string)) {
			found = fault.(string)
		}
	}
	return found
}
