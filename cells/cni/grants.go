package cni

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/netreap/netreap/cells/endpoints"
	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/pkg/grant"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/workload"
)

// grants is the operator's side of package grant's protocol.
type grants struct {
	give  func(ctx context.Context, allocationID string) (endpoints.Grant, error)
	ready func() bool
}

func (g grants) routes() http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("GET "+grant.Path+"{id}", g.answer)
	return routes
}

func (g grants) answer(w http.ResponseWriter, r *http.Request) {
	id := r.PathValue("id")
	wait, err := time.ParseDuration(r.FormValue(grant.Wait))
	switch {
	case err != nil:
		http.Error(w, grant.Wait+" must be a duration", http.StatusBadRequest)
		return
	case !workload.IsAllocationID(id):
		http.Error(w, "that container is no Nomad allocation", http.StatusNotFound)
		return
	case wait <= 0 && !g.ready():
		http.Error(w, "the agent has not confirmed a full set of policies yet", http.StatusServiceUnavailable)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), min(max(wait, grant.OneTry), grant.LongestWait))
	defer cancel()
	for backoff := (loop.Backoff{}); ; {
		given, err := g.give(ctx, id)
		switch {
		case err == nil:
			_ = json.NewEncoder(w).Encode(grant.Grant{Labels: given.Labels, Name: given.Allocation.Name, Namespace: given.Allocation.Namespace})
			return
		case errors.Is(err, nomad.ErrNotFound):
			http.Error(w, err.Error(), http.StatusNotFound)
			return
		case errors.Is(err, workload.ErrBadPolicy):
			w.Header().Set(grant.MustFail, "true")
			fallthrough
		case errors.Is(err, workload.ErrTooLarge):
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
			return
		case wait <= 0 || !pause.For(ctx, backoff.Next()):
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
	}
}
