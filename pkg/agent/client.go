// Package agent speaks to a cilium-agent, 1.15 to 1.20, over its socket.
//
// Cilium's generated client fits only its own release: 1.20's has no PUT
// /policy, and it turns status codes into text. This one decodes just the
// fields that every supported agent has.
package agent

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const requestTimeout = 30 * time.Second

// SocketPath is where Cilium's own tools look for the agent.
func SocketPath() string {
	return strings.TrimPrefix(cmp.Or(os.Getenv("CILIUM_SOCK"), "/var/run/cilium/cilium.sock"), "unix://")
}

// Client is safe for concurrent use.
type Client struct {
	socket string
	http   *http.Client
}

// NewClient does not connect.
func NewClient(socket string) *Client {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, "unix", socket)
	}
	return &Client{socket: socket, http: &http.Client{
		Timeout:   requestTimeout,
		Transport: &http.Transport{DialContext: dial, DisableCompression: true, IdleConnTimeout: 30 * time.Second},
	}}
}

// Socket is the socket's path.
func (c *Client) Socket() string { return c.socket }

// StateDir is the agent's state directory as this process sees it: beside the socket.
func (c *Client) StateDir() string { return filepath.Join(filepath.Dir(c.socket), "state") }

// Run identifies one run of the agent, which makes a new socket at each start.
type Run int64

// Run does not ask the agent, so it is cheap, and says nothing of its health.
func (c *Client) Run() (Run, error) {
	info, err := os.Stat(c.socket)
	if err != nil {
		return 0, fmt.Errorf("no agent socket: %w; start cilium-agent, mount its run directory, or set CILIUM_SOCK", err)
	}
	return Run(info.ModTime().UnixNano()), nil
}

// Listening says whether an agent holds the socket. A killed one leaves the file behind.
func (c *Client) Listening(ctx context.Context) bool {
	conn, err := (&net.Dialer{}).DialContext(ctx, "unix", c.socket)
	return err == nil && conn.Close() == nil
}

// StatusError is an answer other than success.
type StatusError struct {
	Request string
	Code    int
	Body    string
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("the agent answered %s with %d: %s", e.Request, e.Code, cmp.Or(e.Body, http.StatusText(e.Code)))
}

// IsNotFound says whether the agent answered 404.
func IsNotFound(err error) bool {
	status, ok := errors.AsType[*StatusError](err)
	return ok && status.Code == http.StatusNotFound
}

// do sends a request, and hands a successful answer to read, if there is one.
func (c *Client) do(ctx context.Context, method, path string, body []byte, read func(io.Reader) error) error {
	request, err := http.NewRequestWithContext(ctx, method, "http://localhost/v1"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	// Only /healthz heeds this, and leaves out the cluster's other nodes.
	request.Header.Set("Brief", "true")
	response, err := c.http.Do(request)
	if err != nil {
		return fmt.Errorf("asking the agent: %w", err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode/100 != 2 {
		text, _ := io.ReadAll(io.LimitReader(response.Body, 1024))
		return &StatusError{Request: method + " " + path, Code: response.StatusCode, Body: strings.TrimSpace(string(text))}
	}
	if read != nil {
		if err := read(response.Body); err != nil {
			return fmt.Errorf("reading the agent's answer to %s %s: %w", method, path, err)
		}
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

func get[T any](ctx context.Context, c *Client, path string) (T, error) {
	var value T
	err := c.do(ctx, http.MethodGet, path, nil, func(r io.Reader) error { return json.NewDecoder(r).Decode(&value) })
	return value, err
}

// getEach decodes an answer that is a JSON array one element at a time, since the whole can be far larger than what is kept of it.
func getEach[T any](ctx context.Context, c *Client, path string, visit func(T)) error {
	return c.do(ctx, http.MethodGet, path, nil, func(r io.Reader) error {
		decoder := json.NewDecoder(r)
		if _, err := decoder.Token(); err != nil {
			return err
		}
		for decoder.More() {
			var element T
			if err := decoder.Decode(&element); err != nil {
				return err
			}
			visit(element)
		}
		return nil
	})
}
