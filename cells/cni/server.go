package cni

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"

	"github.com/netreap/netreap/cells/endpoints"
	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/cells/role"
	"github.com/netreap/netreap/pkg/grant"
	"github.com/netreap/netreap/pkg/workload"
)

const longestWait = time.Minute

func registerServer(config Config, role role.Role, labeller *endpoints.Labeller, log *slog.Logger, jobs job.Group) {
	if !role.Node || config.CNISocket == "" {
		return
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET "+grant.Path+"{id}", func(w http.ResponseWriter, r *http.Request) { answer(labeller, w, r) })
	jobs.Add(loop.Job("serve", log, func(ctx context.Context, health cell.Health) error {
		listener, err := listen(ctx, config.CNISocket)
		if err != nil {
			return fmt.Errorf("--cni-socket: %w", err)
		}
		server := &http.Server{Handler: routes, ReadHeaderTimeout: 5 * time.Second}
		defer context.AfterFunc(ctx, func() { _ = server.Close() })()
		health.OK("Listening on " + config.CNISocket)
		return server.Serve(listener)
	}))
}

func listen(ctx context.Context, path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	if conn, err := (&net.Dialer{}).DialContext(ctx, "unix", path); err == nil {
		return nil, errors.Join(errors.New("another operator is listening there"), conn.Close())
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	listener, err := (&net.ListenConfig{}).Listen(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

func answer(labeller *endpoints.Labeller, w http.ResponseWriter, r *http.Request) {
	id := r.PathValue("id")
	if !workload.IsAllocationID(id) {
		http.Error(w, "that container is no Nomad allocation", http.StatusNotFound)
		return
	}
	wait, err := time.ParseDuration(r.FormValue(grant.Wait))
	if err != nil {
		http.Error(w, grant.Wait+" must be a duration", http.StatusBadRequest)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), min(wait, longestWait))
	defer cancel()
	for backoff := (loop.Backoff{}); ; {
		given, err := labeller.Grant(ctx, id)
		if err == nil {
			_ = json.NewEncoder(w).Encode(grant.Grant{Labels: given.Labels, Name: given.Allocation.Name, Namespace: given.Allocation.Namespace})
			return
		}
		if !loop.Sleep(ctx, backoff.Next()) {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
	}
}
