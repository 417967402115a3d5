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
	"github.com/netreap/netreap/pkg/overview"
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
	Policies *policy.Policies
	DB       *statedb.DB
}

func routes(in sources) http.Handler {
	mux, turn := http.NewServeMux(), semaphore.NewWeighted(1)
	mux.Handle("GET /{$}", pageFile("index.html", "text/html"))
	mux.Handle("GET /page.css", pageFile("page.css", "text/css"))
	for _, script := range []string{"page.js", "dom.js", "map.js", "tables.js"} {
		mux.Handle("GET /"+script, pageFile(script, "text/javascript"))
	}
	mux.Handle("GET /v1/status", answer(func(r *http.Request) (overview.Node, error) { return in.status(r.Context()), nil }))
	mux.Handle("GET /v1/tables", answer(func(*http.Request) ([]TableSummary, error) { return summarizeTables(in.DB), nil }))
	mux.Handle("GET /v1/tables/{name}", tableRows(in.DB))
	mux.Handle("GET /v1/doctor", heavy(turn, answer(func(r *http.Request) (diagnose.Report, error) {
		return in.Doctor.Examine(r.Context()), r.Context().Err()
	})))
	mux.Handle("GET /v1/cluster", heavy(turn, answer(func(r *http.Request) (overview.Cluster, error) {
		stores, err := in.stores()
		if err != nil {
			return overview.Cluster{}, err
		}
		return stores.ReadWithoutRules(r.Context())
	})))
	mux.Handle("GET /v1/map", heavy(turn, answer(func(r *http.Request) (overview.Map, error) {
		stores, err := in.stores()
		if err != nil {
			return overview.Map{}, err
		}
		return stores.Map(r.Context(), r.FormValue("namespace"))
	})))
	return mux
}

func (in sources) stores() (overview.Stores, error) {
	c, connected, _ := in.Stores.Get()
	if !connected {
		return overview.Stores{}, errors.New("the operator has no kvstore yet: see `netreap doctor`")
	}
	return overview.Stores{KV: c.KV, PolicyStore: c.Policies, Cluster: c.Cluster, Sources: in.Policies.Config.Sources(c.Cluster)}, nil
}

// pageFile states the type, which would otherwise load the host's whole table of them.
func pageFile(name, kind string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		data, err := page.ReadFile(path.Join("page", name))
		if err != nil {
			http.NotFound(w, r)
			return
		}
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
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value)
	})
}
