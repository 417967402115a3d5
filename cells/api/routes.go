package api

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"net/http"
	"path"
	"runtime/debug"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/cilium/statedb"
	"golang.org/x/sync/semaphore"

	"github.com/netreap/netreap/cells/doctor"
	"github.com/netreap/netreap/cells/kvstore"
	"github.com/netreap/netreap/cells/policy"
	"github.com/netreap/netreap/cells/role"
	"github.com/netreap/netreap/cells/self"
	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/diagnose"
	"github.com/netreap/netreap/pkg/explain/inquiry"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/overview/view"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/policy/changelog"
)

const answerTimeout = 2 * time.Minute

//go:embed page
var page embed.FS

type sources struct {
	cell.In

	Role     role.Role
	Self     *self.Self
	Doctor   *doctor.Doctor
	Client   *agent.Client
	Stores   *kvstore.Stores
	Nomad    *nomad.Client
	Policies *policy.Policies
	DB       *statedb.DB
}

func routes(in sources) http.Handler {
	mux, turn := http.NewServeMux(), semaphore.NewWeighted(1)
	mux.Handle("GET /{$}", pageFile("index.html"))
	files, _ := page.ReadDir("page") // It is embedded.
	for _, file := range files {
		mux.Handle("GET /"+file.Name(), pageFile(file.Name()))
	}
	mux.Handle("GET /v1/status", answer(func(r *http.Request) (overview.Node, error) { return in.status(r.Context()), nil }))
	mux.Handle("GET /v1/tables", answer(func(*http.Request) ([]TableSummary, error) { return summarizeTables(in.DB), nil }))
	mux.Handle("GET /v1/tables/{name}", tableRows(in.DB))
	mux.Handle("GET /v1/doctor", heavy(turn, answer(func(r *http.Request) (diagnose.Report, error) {
		return in.Doctor.Examine(r.Context()), r.Context().Err()
	})))
	for name, handler := range map[string]http.Handler{
		"cluster": ofCluster(in, func(c view.Cluster, r *http.Request) (overview.Cluster, error) {
			return c.ReadWithoutRules(r.Context())
		}),
		"map": ofCluster(in, func(c view.Cluster, r *http.Request) (overview.Map, error) {
			return c.Map(r.Context(), r.FormValue("namespace"))
		}),
		"access": ofCluster(in, func(c view.Cluster, r *http.Request) (overview.WholeMap, error) {
			return c.WholeMap(r.Context(), r.FormValue("first"))
		}),
		"verdict": ofCluster(in, func(c view.Cluster, r *http.Request) (inquiry.Pair, error) {
			return inquiry.AskPair(r.Context(), c.Stores, r.FormValue("from"), r.FormValue("to"), r.FormValue("port"))
		}),
		"policy": ofCluster(in, func(c view.Cluster, r *http.Request) (view.Policy, error) {
			return c.Policy(r.Context(), r.FormValue("name"))
		}),
		"traffic": ofCluster(in, func(c view.Cluster, r *http.Request) (view.Traffic, error) {
			return c.Traffic(r.Context(), r.FormValue("namespace"))
		}),
		"changes":  ofCluster(in, func(c view.Cluster, r *http.Request) (view.Changes, error) { return c.Changes(r.Context()) }),
		"services": ofCluster(in, func(c view.Cluster, r *http.Request) (view.Services, error) { return c.Services(r.Context()) }),
	} {
		mux.Handle("GET /v1/"+name, heavy(turn, handler))
	}
	return mux
}

// ofCluster answers from the stores, once the operator has them.
func ofCluster[T any](in sources, compute func(view.Cluster, *http.Request) (T, error)) http.Handler {
	return answer(func(r *http.Request) (none T, _ error) {
		c, connected, _ := in.Stores.Get()
		if !connected {
			return none, errors.New("the operator has no kvstore yet: see `netreap doctor`")
		}
		config := in.Policies.Config
		return compute(view.Cluster{
			Stores: overview.Stores{KV: c.KV, PolicyStore: c.Policies, Cluster: c.Cluster, Sources: config.Sources(c.Cluster)},
			Own:    catalog.Policies{Store: c.Policies, Prefix: keys.Folder(config.PoliciesPrefix)},
			Seen:   changelog.Ring{Store: c.KV, Folder: c.Cluster.SeenChanges()},
			Nomad:  in.Nomad,
		}, r)
	})
}

// pageFile serves one of the page's files. It sets the content type itself, since package mime would load the host's whole table of types.
func pageFile(name string) http.Handler {
	kind := map[string]string{".html": "text/html", ".css": "text/css", ".js": "text/javascript"}[path.Ext(name)]
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		data, _ := page.ReadFile(path.Join("page", name)) // It is embedded.
		w.Header().Set("Content-Type", kind+"; charset=utf-8")
		_, _ = w.Write(data)
	})
}

// heavy runs one cluster-wide request at a time, and gives its memory back.
func heavy(turn *semaphore.Weighted, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), answerTimeout)
		defer cancel()
		if err := turn.Acquire(ctx, 1); err != nil {
			http.Error(w, "the operator is busy with other requests", http.StatusServiceUnavailable)
			return
		}
		defer turn.Release(1)
		defer debug.FreeOSMemory()
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

func answer[T any](compute func(*http.Request) (T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		value, err := compute(r)
		switch {
		case overview.IsBadQuestion(err):
			http.Error(w, err.Error(), http.StatusBadRequest)
		case err != nil:
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		default:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(value)
		}
	})
}
