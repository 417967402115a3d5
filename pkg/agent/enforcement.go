package agent

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Mode is the agent's settings that override what its rules drop. They can be changed while it runs.
type Mode struct {
	// Audit is --policy-audit-mode. Never and Always are values of --enable-policy.
	Audit, Never, Always bool
}

// options are those of the agent, or of one endpoint.
type options struct{ PolicyAuditMode string }

func (o options) audit() bool { return o.PolicyAuditMode == "Enabled" }

// Mode asks the agent.
func (c *Client) Mode(ctx context.Context) (Mode, error) {
	answer, err := get[struct {
		Spec struct {
			Options     options `json:"options"`
			Enforcement string  `json:"policy-enforcement"`
		} `json:"spec"`
	}](ctx, c, "/config")
	return Mode{Audit: answer.Spec.Options.audit(), Never: answer.Spec.Enforcement == "never", Always: answer.Spec.Enforcement == "always"}, err
}

// StoreLost says whether the agent's own check of its kvstore fails. It makes that every 30 seconds.
func (c *Client) StoreLost(ctx context.Context) (bool, error) {
	health, err := get[healthAnswer](ctx, c, "/healthz")
	return health.Cilium.State == failure && strings.Contains(health.Cilium.Msg, "Kvstore service is not ready"), err
}

type logEntry struct{ Code, Message string }

const failure = "Failure"

func (c *Client) endpointLog(ctx context.Context, id uint16) (newestFirst []logEntry, err error) {
	return get[[]logEntry](ctx, c, endpointPath(id)+"/log")
}

// LastFailure is the newest failure in an endpoint's log, or empty.
func (c *Client) LastFailure(ctx context.Context, id uint16) (string, error) {
	newestFirst, err := c.endpointLog(ctx, id)
	for _, entry := range newestFirst {
		if entry.Code == failure {
			return entry.Message, nil
		}
	}
	return "", err
}

// EnvoyAbsent is true only if it is certain that the agent's Envoy does not run.
func (c *Client) EnvoyAbsent(ctx context.Context) bool {
	sockets := filepath.Join(filepath.Dir(c.socket), "envoy", "sockets")
	// The agent makes this one. Without it, the folder is not the one that the agent sees.
	if _, err := os.Stat(filepath.Join(sockets, "xds.sock")); err != nil {
		return false
	}
	conn, err := (&net.Dialer{}).DialContext(ctx, "unix", filepath.Join(sockets, "admin.sock"))
	if err == nil {
		_ = conn.Close() // Nothing was sent.
	}
	return errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED)
}

// NewestRevision is the highest revision of the rules that one of the endpoints enforces.
func NewestRevision(endpoints []Endpoint) (newest uint64) {
	for _, e := range endpoints {
		newest = max(newest, e.PolicyRevision)
	}
	return newest
}
