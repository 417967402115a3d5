// Package nomad reads what the operator needs from Nomad, one object at a
// time. Nomad filters its lists by ACL with no sign, so only a direct read
// may say that something is gone.
package nomad

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
)

// ErrNotFound means that Nomad's leader said that the object does not exist.
var ErrNotFound = errors.New("unknown to Nomad")

const requestTimeout = 10 * time.Second

// Client is safe for concurrent use.
type Client struct {
	api       *api.Client
	tokenFile string
	socket    bool
	region    string
}

// NewClient takes its settings from NOMAD_*. A token file, if named, is read
// for each request, so that a renewed workload identity takes effect.
func NewClient(tokenFile string) (*Client, error) {
	return NewClientFor(api.DefaultConfig(), tokenFile)
}

// NewClientFor is NewClient with the settings given.
func NewClientFor(config *api.Config, tokenFile string) (*Client, error) {
	socket := strings.HasPrefix(config.Address, "unix:")
	client, err := NewAPIClient(config)
	if err != nil {
		return nil, fmt.Errorf("the NOMAD_* settings: %w", err)
	}
	return &Client{api: client, tokenFile: tokenFile, socket: socket, region: config.Region}, nil
}

// UsesSocket says whether Nomad is reached through a task's API socket, where it sets no limit on connections.
func (c *Client) UsesSocket() bool { return c.socket }

// token reads the token file. Without one it is empty, and the request uses the token that the client was made with.
func (c *Client) token() (string, error) {
	if c.tokenFile == "" {
		return "", nil
	}
	token, err := os.ReadFile(c.tokenFile)
	if err != nil {
		return "", fmt.Errorf("--nomad-token-file: %w", err)
	}
	return strings.TrimSpace(string(token)), nil
}

// read asks Nomad's leader. absent is how Nomad words a 404 for an object that
// does not exist: a proxy's 404, or one for a hidden object, must not pass for that.
func read[T any](ctx context.Context, c *Client, path, absent string, options api.QueryOptions) (T, uint64, error) {
	var value T
	token, err := c.token()
	if err != nil {
		return value, 0, err
	}
	options.AuthToken = token
	// Nomad adds up to a sixteenth to the wait.
	ctx, cancel := context.WithTimeout(ctx, requestTimeout+options.WaitTime*17/16)
	defer cancel()
	meta, err := c.api.Raw().Query(path, &value, options.WithContext(ctx))
	if err == nil {
		return value, meta.LastIndex, nil
	}
	if answer, ok := errors.AsType[api.UnexpectedResponseError](err); ok &&
		absent != "" && answer.StatusCode() == http.StatusNotFound && strings.TrimSpace(answer.Body()) == absent {
		err = ErrNotFound
	}
	return value, 0, fmt.Errorf("reading %s from Nomad: %w", path, err)
}

// CheckNode returns nil if Nomad knows the node, in whatever state.
func (c *Client) CheckNode(ctx context.Context, id string) error {
	_, _, err := readNode[struct{}](ctx, c, id, api.QueryOptions{})
	return err
}

// CountAllocations counts the node's allocations that the token can see. It
// is heavy: Nomad sends each with its job.
func (c *Client) CountAllocations(ctx context.Context, nodeID string) (int, error) {
	list, _, err := read[[]struct{}](ctx, c, "/v1/node/"+url.PathEscape(nodeID)+"/allocations", "", api.QueryOptions{})
	return len(list), err
}

// LocalNode finds the ID of the node that this process runs on: by its own
// allocation if it has one, else by asking the Nomad agent at NOMAD_ADDR.
func (c *Client) LocalNode(ctx context.Context) (string, error) {
	if id := os.Getenv("NOMAD_ALLOC_ID"); id != "" {
		allocation, err := c.Allocation(ctx, id)
		return allocation.NodeID, err
	}
	self, _, err := read[struct {
		Stats map[string]map[string]string `json:"stats"`
	}](ctx, c, "/v1/agent/self", "", api.QueryOptions{})
	if err != nil {
		return "", err
	}
	if id := self.Stats["client"]["node_id"]; id != "" {
		return id, nil
	}
	return "", errors.New("the Nomad agent at NOMAD_ADDR is no client: point it at this node's, or set --nomad-node-id")
}

// IsDenied says whether Nomad refused the token.
func IsDenied(err error) bool {
	answer, ok := errors.AsType[api.UnexpectedResponseError](err)
	return ok && answer.StatusCode() == http.StatusForbidden
}

// IsUnauthorized says whether Nomad's task API wants a token before it answers anything.
func IsUnauthorized(err error) bool {
	answer, ok := errors.AsType[api.UnexpectedResponseError](err)
	return ok && answer.StatusCode() == http.StatusUnauthorized
}

// IsHidden says whether Nomad kept an allocation from the token. It words that as a server error.
func IsHidden(err error) bool {
	answer, ok := errors.AsType[api.UnexpectedResponseError](err)
	return ok && strings.Contains(answer.Body(), "Unknown allocation")
}
