package variables

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/variables"
	"github.com/netreap/netreap/test/servers"
)

const prefix = keys.Policies + "/"

// policies are texts by name. In a change, an empty text deletes.
type policies map[string]string

// rig is a copier between a real Nomad, under the shipped ACL policy, and a real kvstore.
type rig struct {
	store.Store
	t       *testing.T
	nomad   *servers.NomadServer
	client  *nomad.Client
	folder  change.Folder
	cluster keys.Cluster
	copier  *copier
	log     strings.Builder
	now     time.Time

	// shown is each state of the mirror that a node would have acted on, the first being empty.
	shown []policies
	// commitsLeft, if above 0, counts down to a commit that fails, as a dying leader's does.
	commitsLeft int

	mu    sync.Mutex
	reads map[string]int
	// failing is the path of a variable that Nomad fails to read.
	failing string
}

// newRig gives the test a namespace and a cluster of its own.
func newRig(t *testing.T, server *servers.NomadServer, kv store.Store) *rig {
	name := strings.NewReplacer("/", "-", "_", "-").Replace(t.Name())
	r := &rig{Store: kv, t: t, nomad: server, cluster: keys.Cluster(name), now: time.Now(), shown: []policies{{}}, reads: map[string]int{}}
	_, err := server.Client.Namespaces().Register(&api.Namespace{Name: name}, nil)
	require.NoError(t, err)
	r.folder = change.Folder{Store: variables.New(server.Client, name), Prefix: prefix, MaxBytes: 64 << 10, Variables: true}
	r.grant("", "")
	token, _, err := server.Client.ACLTokens().Create(&api.ACLToken{Type: "client", Policies: []string{name}}, nil)
	require.NoError(t, err)

	address, err := url.Parse(server.Address)
	require.NoError(t, err)
	forward := httputil.NewSingleHostReverseProxy(address)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		path := strings.TrimPrefix(request.URL.Path, "/v1/var/")
		r.mu.Lock()
		r.reads[path]++
		fails := path == r.failing
		r.mu.Unlock()
		if fails {
			http.Error(w, "No cluster leader", http.StatusInternalServerError)
			return
		}
		forward.ServeHTTP(w, request)
	}))
	t.Cleanup(proxy.Close)
	r.client, err = nomad.NewClientFor(&api.Config{Address: proxy.URL, SecretID: token.SecretID}, "")
	require.NoError(t, err)
	r.newLeader()
	return r
}

func (r *rig) namespace() string { return string(r.cluster) }

func (r *rig) newLeader() {
	r.copier = newCopier(r.client, r.namespace(), slog.New(slog.NewTextHandler(&r.log, nil)))
}

// grant gives the token the shipped policy in the test's namespace, but only that capability on path.
func (r *rig) grant(path, capability string) {
	shipped, err := os.ReadFile("../../nomad/acl/nomad.hcl")
	require.NoError(r.t, err)
	rules := strings.Replace(string(shipped), `namespace "*"`, `namespace "`+r.namespace()+`"`, 1)
	if path != "" {
		rules = strings.Replace(rules, "variables {", "variables {\npath \""+path+"\" { capabilities = [\""+capability+"\"] }", 1)
	}
	_, err = r.nomad.Client.ACLPolicies().Upsert(&api.ACLPolicy{Name: r.namespace(), Rules: rules}, nil)
	require.NoError(r.t, err)
}

func (r *rig) fail(path string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failing = path
}

// write stores variables one by one, and records each deletion first, as `netreap policy` does.
func (r *rig) write(edits policies) {
	ctx, to := r.t.Context(), r.folder.Store
	for name, text := range edits {
		if text == "" {
			old, err := to.Get(ctx, prefix+name)
			require.NoError(r.t, err)
			require.NoError(r.t, to.Commit(ctx, nil, []store.Op{history.Tombstone(old.Key, old.Revision)}))
		}
		require.NoError(r.t, to.Commit(ctx, nil, []store.Op{{Key: prefix + name, Value: []byte(text), Delete: text == ""}}))
	}
}

func (r *rig) begin(edits policies) (end func()) {
	var writes []change.Write
	for name, text := range edits {
		if text == "" {
			writes = append(writes, change.Delete(name))
		} else {
			writes = append(writes, change.Put(name, []byte(text)))
		}
	}
	id, err := r.folder.Begin(r.t.Context(), "ann", writes)
	require.NoError(r.t, err)
	return func() { require.NoError(r.t, r.folder.End(r.t.Context(), id, nil)) }
}

func (r *rig) apply(edits policies) {
	end := r.begin(edits)
	r.write(edits)
	end()
}

// round lists the variables, calls meanwhile, and then lets the copier act on that list.
func (r *rig) round(meanwhile ...func()) error {
	listed, index, err := r.client.Variables(r.t.Context(), prefix, 0, 0)
	require.NoError(r.t, err)
	for _, do := range meanwhile {
		do()
	}
	_, err = r.copier.sync(r.t.Context(), target{Store: r, cluster: r.cluster, limits: r.Limits()}, listed, index, r.now)
	return err
}

func (r *rig) sync() {
	r.t.Helper()
	require.NoError(r.t, r.round())
}

func (r *rig) stall() { r.now = r.now.Add(change.Stall) }

var errDied = errors.New("the leader has died")

// Commit notes what a node would make of the mirror after each transaction.
func (r *rig) Commit(ctx context.Context, conditions []store.Condition, ops []store.Op) error {
	if r.commitsLeft--; r.commitsLeft == 0 {
		return errDied
	}
	if err := r.Store.Commit(ctx, conditions, ops); err != nil {
		return err
	}
	journal, _, err := change.Read(ctx, r, r.cluster.Mirror())
	require.NoError(r.t, err)
	entries, _, err := r.List(ctx, r.cluster.Mirror()+r.namespace()+"/")
	require.NoError(r.t, err)
	last := r.shown[len(r.shown)-1]
	next := maps.Clone(last)
	maps.DeleteFunc(next, func(name, _ string) bool {
		_, held := journal.Find(change.Delete(r.namespace() + "/" + name))
		return !held && !slices.ContainsFunc(entries, func(e store.Entry) bool { return e.Key == r.key(name) })
	})
	for _, entry := range entries {
		if _, held := journal.Find(change.Put(strings.TrimPrefix(entry.Key, r.cluster.Mirror()), entry.Value)); !held {
			var variable report.Variable
			require.NoError(r.t, json.Unmarshal(entry.Value, &variable))
			next[strings.TrimPrefix(entry.Key, r.key(""))] = variable.Policy
		}
	}
	if !maps.Equal(last, next) {
		r.shown = append(r.shown, next)
	}
	return nil
}

func (r *rig) key(name string) string { return r.cluster.Mirror() + r.namespace() + "/" + name }

func (r *rig) requireShown(want ...policies) {
	r.t.Helper()
	require.Equal(r.t, want, r.shown[1:])
}

func (r *rig) has(key string) bool {
	_, err := r.Get(r.t.Context(), key)
	if !errors.Is(err, store.ErrNotFound) {
		require.NoError(r.t, err)
	}
	return err == nil
}
