package rest

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/policy"
)

func sinkOf(t *testing.T, answer http.HandlerFunc) *Sink {
	socket := filepath.Join(t.TempDir(), "agent")
	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: answer}}
	server.Start()
	t.Cleanup(server.Close)
	return NewSink(agent.NewClient(socket), policy.Agent{Minor: 15})
}

func from(cidr policy.CIDR) policy.Rules {
	return policy.Rules{{EndpointSelector: &policy.Selector{}, Ingress: []policy.Entry{{FromCIDR: []policy.CIDR{cidr}}}}}
}

// The agent lists rules in the order in which they came, so a policy's need not be together.
func TestAPolicyIsReadWholeFromScatteredRules(t *testing.T) {
	first, last := from("10.0.0.0/24"), from("10.0.1.0/24")
	listed := first.ForREST("scattered")
	for i := range 1200 {
		listed = append(listed, from("10.1.0.0/16").ForREST(fmt.Sprint("between", i))...)
	}
	listed = append(listed, last.ForREST("scattered")...)

	quoted, err := json.Marshal(string(listed.JSON()))
	require.NoError(t, err)
	sink := sinkOf(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"policy":%s,"revision":2}`, quoted)
	})
	sink.Set("scattered", slices.Concat(first, last).JSON())
	held, err := sink.Read(t.Context())
	require.NoError(t, err)
	require.Len(t, held, 1201)
	require.Len(t, held["scattered"], 2)
	require.True(t, sink.Holds("scattered"))
	require.Len(t, sink.ranges["scattered"], 2)
}

func TestPoliciesWhoseEncodingWasLetGoAreSentAgain(t *testing.T) {
	sent := make(chan string, 2)
	// This agent forgets all that it is sent.
	sink := sinkOf(t, func(w http.ResponseWriter, r *http.Request) {
		var rules string
		if r.Method == http.MethodPut && json.NewDecoder(r.Body).Decode(&rules) == nil {
			sent <- rules
		}
		_, _ = fmt.Fprint(w, `{"policy":"[]","revision":1}`)
	})
	for i := range mostKeptEncoded + 1 {
		sink.Set(fmt.Sprint(i), from("10.1.0.0/16").JSON())
	}
	for range 2 {
		_, err := sink.Read(t.Context())
		require.NoError(t, err)
		require.True(t, sink.Lacks())
		_, err = sink.Commit(t.Context())
		require.NoError(t, err)
		require.Nil(t, sink.want["0"].write.json)

		require.Len(t, sent, 1)
		rules, err := policy.Decode([]byte(<-sent))
		require.NoError(t, err)
		require.Len(t, rules, mostKeptEncoded+1)
	}
}
