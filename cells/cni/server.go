package cni

import (
	"context"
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

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/cells/endpoints"
	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/cells/policy"
	"github.com/netreap/netreap/cells/role"
	"github.com/netreap/netreap/cells/services"
)

func registerServer(config Config, role role.Role, a *agent.Agent, labeller *endpoints.Labeller, policies *policy.Policies, names *services.Services, log *slog.Logger, jobs job.Group) {
	if !role.Node || config.CNISocket == "" {
		return
	}
	give := func(ctx context.Context, allocationID string) (endpoints.Grant, error) {
		given, err := labeller.Grant(ctx, allocationID)
		if err == nil {
			names.AwaitDNS(ctx)
		}
		return given, err
	}
	routes := grants{give: give, ready: policies.Ready}.routes()
	jobs.Add(loop.Job("serve", log, func(ctx context.Context, health cell.Health) error {
		return a.WhileOwner(ctx, func(ctx context.Context) error {
			listener, err := listen(ctx, config.CNISocket)
			if err != nil {
				return fmt.Errorf("--cni-socket: %w", err)
			}
			server := &http.Server{Handler: routes, ReadHeaderTimeout: 5 * time.Second}
			defer context.AfterFunc(ctx, func() { _ = server.Close() })()
			health.OK("Listening on " + config.CNISocket)
			return server.Serve(listener)
		})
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
