// Package serve runs an HTTP server on a TCP address for the life of the operator.
package serve

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"

	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/pkg/store"
)

// Host checks the form of a flag's address, and returns its host.
func Host(flag, address string) (string, error) {
	host, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return "", fmt.Errorf("%w: %s %q: use HOST:PORT, or \"off\"", store.ErrSettings, flag, address)
	}
	return host, nil
}

// Off says whether an address turns its server off. An empty environment variable counts as unset, hence the word.
func Off(address string) bool { return address == "" || address == "off" }

// Job serves handler. A port that is in use is reported and tried again: enforcement does not need it.
func Job(flag, address string, handler http.Handler, log *slog.Logger) job.Job {
	return loop.Job("serve", log, func(ctx context.Context, health cell.Health) error {
		listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", address)
		if err != nil {
			return fmt.Errorf("%s: %w", flag, err)
		}
		server := &http.Server{
			Handler:           handler,
			ReadHeaderTimeout: 5 * time.Second,
			IdleTimeout:       2 * time.Minute,
			WriteTimeout:      3 * time.Minute,
			MaxHeaderBytes:    16 << 10,
			ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		}
		defer context.AfterFunc(ctx, func() { _ = server.Close() })()
		log.Info("Listening", "address", listener.Addr().String())
		health.OK("Listening on " + listener.Addr().String())
		return server.Serve(listener)
	})
}
