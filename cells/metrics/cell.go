// Package metrics serves /healthz, /readyz and Prometheus's /metrics.
package metrics

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/pflag"

	"github.com/netreap/netreap/cells/internal/serve"
)

// Cell serves health and metrics. They name no job, policy or address, so they need no token.
var Cell = cell.Module(
	"metrics",
	"Serves health and metrics",

	cell.Config(Config{MetricsAddress: "127.0.0.1:9963"}),
	cell.Invoke(register),
)

// Config says where.
type Config struct {
	MetricsAddress string
}

// Flags implements cell.Flagger.
func (c Config) Flags(flags *pflag.FlagSet) {
	flags.String("metrics-address", c.MetricsAddress, `where /healthz, /readyz and /metrics are served, or "off"`)
}

func register(config Config, sources sources, log *slog.Logger, jobs job.Group) error {
	const flag = "--metrics-address"
	if serve.Off(config.MetricsAddress) {
		return nil
	}
	if _, err := serve.Host(flag, config.MetricsAddress); err != nil {
		return err
	}
	registry := prometheus.NewRegistry()
	if err := errors.Join(
		registry.Register(&collector{sources}),
		registry.Register(sources.Self.LabelDelay),
		registry.Register(collectors.NewGoCollector()),
		registry.Register(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{})),
	); err != nil {
		return err
	}
	routes := http.NewServeMux()
	// A compressor would cost more memory than the few kilobytes that it saves.
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true, MaxRequestsInFlight: 4}))
	// A restart cures no dependency, so health does not depend on any.
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		readiness(w, sources.Self.Awaited(), sources.Report.Faults())
	})
	jobs.Add(serve.Job(flag, config.MetricsAddress, routes, log))
	return nil
}
