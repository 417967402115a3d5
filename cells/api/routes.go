package api

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/cilium/hive/cell"

	"github.com/netreap/netreap/cells/kvstore"
	"github.com/netreap/netreap/cells/policy"
	"github.com/netreap/netreap/cells/role"
	"github.com/netreap/netreap/cells/self"
	"github.com/netreap/netreap/pkg/agent"
)

const answerTimeout = 2 * time.Minute

type sources struct {
	cell.In

	Role     role.Role
	Self     *self.Self
	Client   *agent.Client
	Stores   *kvstore.Stores
	Policies *policy.Policies
}

func routes(in sources) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /v1/status", answer(in.status))
	return mux
}

func answer[T any](compute func(context.Context) (T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), answerTimeout)
		defer cancel()
		value, err := compute(ctx)
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value)
	})
}
