package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"path/filepath"
	"time"
)

// add runs cilium-cni against a socket that forwards to the agent, and fills in
// the labels as the request to create the endpoint goes by.
func add(ctx context.Context, config config, cilium delegate, birth *birth) ([]byte, error) {
	socket, listener, err := listen(ctx, config.dir())
	if err != nil {
		if err := withoutIdentity(config, cilium, err); err != nil {
			return nil, err
		}
		return cilium.run(ctx)
	}
	defer func() { _ = os.RemoveAll(filepath.Dir(socket)) }()

	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "localhost" },
		Transport: birth,
		// cilium-cni prints an answer's status but not its body, so drop the connection, as an absent agent does.
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}}
	go func() { _ = server.Serve(listener) }() // A failure shows as cilium-cni's.
	defer func() { _ = server.Close() }()

	output, err := cilium.run(ctx, "CILIUM_SOCK="+socket)
	if err == nil {
		return output, nil
	}
	refusal := birth.refusal.Load()
	switch {
	case refusal != nil && errors.Is(*refusal, errRefused):
		return nil, &failure{codeTryAgainLater, (*refusal).Error()}
	case refusal != nil && config.mustLabel:
		return nil, withoutIdentity(config, cilium, *refusal)
	case refusal != nil:
		// cilium-cni has undone its work, and the agent has dropped the endpoint.
		warn(cilium, *refusal)
		return cilium.run(ctx)
	}
	if unreachable := birth.unreachable.Load(); unreachable != nil {
		return nil, &failure{codeTryAgainLater, fmt.Sprintf("cannot reach cilium-agent: %v; start it on this node", *unreachable)}
	}
	return output, err
}

// listen makes a socket in a directory that only this user can enter.
func listen(ctx context.Context, parent string) (string, net.Listener, error) {
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return "", nil, err
	}
	dir, err := os.MkdirTemp(parent, "add")
	if err != nil {
		return "", nil, err
	}
	socket := filepath.Join(dir, "sock")
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", socket)
	if err != nil {
		return "", nil, errors.Join(err, os.Remove(dir))
	}
	return socket, listener, nil
}

// withoutIdentity returns nil if the set-up may go on with no labels.
func withoutIdentity(config config, cilium delegate, reason error) error {
	if config.mustLabel {
		return &failure{codeTryAgainLater, fmt.Sprintf(
			`%v; see "netreap status" on this node, or set "without-identity" to "init" in the conflist to start tasks with no network until then`, reason)}
	}
	warn(cilium, reason)
	return nil
}

// warn writes to the Nomad client's standard error.
func warn(cilium delegate, reason error) {
	_, _ = fmt.Fprintf(cilium.stderr, "netreap-cni: %s starts as reserved:init: %v\n", cilium.env.get("CNI_CONTAINERID"), reason)
}
