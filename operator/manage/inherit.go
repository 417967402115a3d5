package manage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	consulapi "github.com/hashicorp/consul/api"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/connect"
	"github.com/netreap/netreap/pkg/store/consul"
	"github.com/netreap/netreap/pkg/store/variables"
)

const agentTimeout = 5 * time.Second

// inherit lays the flags over the local agent's settings, as the operator does.
// With --kvstore it asks no agent, since the command may be for another cluster.
func (c *Connection) inherit(ctx context.Context) (agent.Settings, error) {
	if c.inherited != nil {
		return *c.inherited, nil
	}
	var local agent.Settings
	options, err := connect.ParseOptions(c.kvstoreOptions)
	if err != nil {
		return local, cli.Usagef("--kvstore, --kvstore-opts: %w", err)
	}
	if c.kvstore == "" {
		if local, err = askAgent(ctx); err != nil {
			return local, err
		}
	}
	settings := agent.Overrides{KVStore: store.Settings{Kind: c.kvstore, Options: options}, ClusterName: c.cluster}.Over(local)
	c.inherited = &settings
	return settings, nil
}

func askAgent(ctx context.Context) (agent.Settings, error) {
	socket := agent.SocketPath()
	if _, err := os.Stat(socket); errors.Is(err, fs.ErrNotExist) {
		return agent.Settings{}, cli.Usagef("give --kvstore and --kvstore-opts: there is no agent at %s to take them from", socket)
	}
	ctx, cancel := context.WithTimeout(ctx, agentTimeout)
	defer cancel()
	local, err := agent.NewClient(socket).Settings(ctx)
	if err != nil {
		return local, fmt.Errorf("give --kvstore and --kvstore-opts, since the agent did not say them: %w", err)
	}
	return local, nil
}

func (at location) settings() (store.Settings, error) {
	options, err := connect.ParseOptions(at.options)
	return store.Settings{Kind: at.kind, Options: options}, err
}

// besideAgent completes a location that has only a kind or only options from the local agent's kvstore, as
// the operator would. If the agent cannot be asked or its kvstore cannot be opened, at stays as given:
// whoever writes policies need have neither an agent nor the files that its options name.
func (c *Connection) besideAgent(ctx context.Context, at location) location {
	given, err := at.settings()
	halfGiven := (given.Kind == "") != (len(given.Options) == 0)
	namedByShell := at.kind == variables.Kind || at.kind == consul.Kind && os.Getenv(consulapi.HTTPAddrEnvName) != ""
	if err != nil || !halfGiven || namedByShell {
		return at
	}
	inherited, err := c.inherit(ctx)
	if err != nil {
		return at
	}
	if settings, apart := given.ApartFrom(inherited.KVStore); apart {
		at.kind = settings.Kind
	} else if _, err := c.Agents(ctx); err == nil {
		at.kind = ""
	}
	return at
}
