package variables_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/variables"
	"github.com/netreap/netreap/test/servers"
)

func TestVariables(t *testing.T) {
	ctx, server := t.Context(), servers.StartNomad(t, servers.Options{Auth: true, TLS: servers.NewCertificates(t)})
	s := variables.New(server.Client, "default")
	_, _, err := server.Client.Variables().Create(&api.Variable{Path: "p/a", Items: api.VariableItems{"owner": "us"}}, nil)
	require.NoError(t, err)
	_, err = s.Get(ctx, "p/a")
	require.ErrorIs(t, err, store.ErrNotFound)

	absent, write := []store.Condition{{Key: "p/a"}}, []store.Op{{Key: "p/a", Value: []byte("[]")}}
	require.NoError(t, s.Commit(ctx, absent, write))
	require.ErrorIs(t, s.Commit(ctx, absent, write), store.ErrConflict)
	require.Error(t, s.Commit(ctx, nil, append(write, store.Op{Key: "p/b"})))
	entry, err := s.Get(ctx, "p/a")
	require.NoError(t, err)
	entries, revision, err := s.List(ctx, "p/")
	require.NoError(t, err)
	require.Equal(t, []store.Entry{entry}, entries)
	require.GreaterOrEqual(t, revision, entry.Revision)

	require.NoError(t, s.Commit(ctx, []store.Condition{{Key: "p/a", Revision: entry.Revision}}, []store.Op{{Key: "p/a", Delete: true}}))
	items, _, err := server.Client.Variables().GetVariableItems("p/a", nil)
	require.NoError(t, err)
	require.Equal(t, api.VariableItems{"owner": "us"}, items)
	entries, _, err = s.List(ctx, "p/")
	require.NoError(t, err)
	require.Empty(t, entries)

	_, err = server.Client.ACLPolicies().Upsert(&api.ACLPolicy{Name: "q", Rules: `namespace "default" { variables { path "q/*" { capabilities = ["read"] } } }`}, nil)
	require.NoError(t, err)
	token, _, err := server.Client.ACLTokens().Create(&api.ACLToken{Type: "client", Policies: []string{"q"}}, nil)
	require.NoError(t, err)
	server.Client.SetSecretID(token.SecretID)
	_, _, err = s.List(ctx, "q/")
	require.NoError(t, err)
	_, _, err = s.List(ctx, "p/")
	require.ErrorIs(t, err, store.ErrDenied)
	_, err = s.Get(ctx, "p/a")
	require.ErrorIs(t, err, store.ErrDenied)
	require.ErrorIs(t, s.Commit(ctx, nil, []store.Op{{Key: "q/a", Value: []byte("[]")}}), store.ErrDenied)
}

func TestAProxysNotFoundIsNotAnAbsentVariable(t *testing.T) {
	proxy := httptest.NewServer(http.NotFoundHandler())
	defer proxy.Close()
	client, err := api.NewClient(&api.Config{Address: proxy.URL})
	require.NoError(t, err)
	_, err = variables.New(client, "default").Get(t.Context(), "p/a")
	require.ErrorContains(t, err, "not Nomad's")
}

func TestCheckPath(t *testing.T) {
	require.NoError(t, variables.CheckPath("a/B-9_~"))
	for _, path := range []string{"", "/a", "a/", "a//b", "a.b", "a b", "a?cas=0", "ż", strings.Repeat("a", 129)} {
		require.Error(t, variables.CheckPath(path), path)
	}
}
