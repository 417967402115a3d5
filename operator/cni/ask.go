package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/netreap/netreap/pkg/grant"
)

const pollInterval = 50 * time.Millisecond

var (
	errNoAllocation = errors.New("the container is no Nomad allocation")
	// errBadJob is not worth a wait, during which no other allocation on the node could start.
	errBadJob = errors.New("the job can have no labels")
	// errRefused fails the set-up, whatever the conflist says of tasks without an identity.
	errRefused = errors.New("netreap does not start this job")
)

// ask gets an allocation's labels from the operator, and waits for one that is away.
func ask(ctx context.Context, config config, allocation string) (grant.Grant, error) {
	patience, operator := config.patienceFor("labels"), unixTransport(config.socket)
	for deadline := time.Now().Add(patience.left()); ; time.Sleep(pollInterval) {
		given, err := askOnce(ctx, operator, allocation, max(0, time.Until(deadline)))
		switch {
		case err == nil:
			patience.restore()
			return given, nil
		case errors.Is(err, errNoAllocation) || errors.Is(err, errBadJob) || errors.Is(err, errRefused) || ctx.Err() != nil:
			return given, err
		case time.Until(deadline) < pollInterval:
			err = fmt.Errorf("the netreap operator at %s gave no labels: %w", config.socket, err)
			patience.exhaust(err)
			return given, err
		}
	}
}

func askOnce(ctx context.Context, operator http.RoundTripper, allocation string, wait time.Duration) (given grant.Grant, err error) {
	// The margin lets the operator's own reason arrive.
	ctx, cancel := context.WithTimeout(ctx, max(wait, grant.OneTry)+250*time.Millisecond)
	defer cancel()
	status, header, body, err := get(ctx, operator, grant.Path+url.PathEscape(allocation)+"?"+url.Values{grant.Wait: {wait.String()}}.Encode())
	switch {
	case err != nil:
		return given, err
	case status == http.StatusNotFound:
		return given, errNoAllocation
	case header.Get(grant.MustFail) != "":
		return given, fmt.Errorf("%w: %s", errRefused, strings.TrimSpace(string(body)))
	case status == http.StatusUnprocessableEntity:
		return given, fmt.Errorf("%w: %s", errBadJob, strings.TrimSpace(string(body)))
	case status != http.StatusOK:
		return given, errors.New(strings.TrimSpace(string(body)))
	}
	return given, json.Unmarshal(body, &given)
}

// unixTransport keeps no connection, since the server may restart between two requests.
func unixTransport(socket string) *http.Transport {
	return &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}
}

func get(ctx context.Context, server http.RoundTripper, path string) (int, http.Header, []byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost"+path, nil)
	if err != nil {
		return 0, nil, nil, err
	}
	response, err := server.RoundTrip(request)
	if err != nil {
		return 0, nil, nil, err
	}
	body, err := io.ReadAll(response.Body)
	return response.StatusCode, response.Header, body, errors.Join(err, response.Body.Close())
}
