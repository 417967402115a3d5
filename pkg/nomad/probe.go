package nomad

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/netreap/netreap/pkg/keys"
)

// Nomad checks a token before it looks for an object, so asking for one that
// does not exist tests a right. Only a rule for namespace "*" covers this name.
const nowhere = "netreap-doctor"

// Ping returns nil if Nomad answers. It needs no right.
func (c *Client) Ping(ctx context.Context) error {
	_, _, err := read[string](ctx, c, "/v1/status/leader", "", api.QueryOptions{})
	return err
}

// ProbeJobs returns nil if the token has read-job in every namespace.
func (c *Client) ProbeJobs(ctx context.Context) error {
	_, _, err := read[struct{}](ctx, c, "/v1/job/"+nowhere, "job not found", api.QueryOptions{Namespace: nowhere})
	return absenceIsFine(err)
}

// ProbeNodes returns nil if the token may read nodes.
func (c *Client) ProbeNodes(ctx context.Context) error {
	return absenceIsFine(c.CheckNode(ctx, "00000000-0000-0000-0000-000000000000"))
}

// ProbeVariables returns nil if the token may read the policies' variables in every namespace.
func (c *Client) ProbeVariables(ctx context.Context) error {
	_, err := c.Variable(ctx, nowhere, keys.Folder(keys.Policies)+nowhere)
	return absenceIsFine(err)
}

func absenceIsFine(err error) error {
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// CNIFolders are a client's cni_path and cni_config_dir.
type CNIFolders struct{ CNIPath, CNIConfigDir string }

// LocalCNIFolders asks the Nomad agent at NOMAD_ADDR, which takes the right to read agents.
func (c *Client) LocalCNIFolders(ctx context.Context) (CNIFolders, error) {
	self, _, err := read[struct {
		Config struct {
			Client struct {
				Enabled bool
				CNIFolders
			}
		} `json:"config"`
	}](ctx, c, "/v1/agent/self", "", api.QueryOptions{})
	if err == nil && !self.Config.Client.Enabled {
		err = errors.New("the Nomad agent at NOMAD_ADDR is no client")
	}
	return self.Config.Client.CNIFolders, err
}

// NetworkModes lists the modes that a node offers to jobs, such as "cni/cilium".
func (c *Client) NetworkModes(ctx context.Context, nodeID string) (modes []string, err error) {
	node, _, err := readNode[struct {
		NodeResources struct{ Networks []struct{ Mode string } }
	}](ctx, c, nodeID, api.QueryOptions{})
	for _, network := range node.NodeResources.Networks {
		modes = append(modes, network.Mode)
	}
	return modes, err
}

// ProbeAgent returns nil if LocalNode may ask the agent, or has no need to.
func (c *Client) ProbeAgent(ctx context.Context) error {
	if os.Getenv("NOMAD_ALLOC_ID") != "" {
		return nil
	}
	_, _, err := read[struct{}](ctx, c, "/v1/agent/self", "", api.QueryOptions{})
	return err
}

// ClientSetup is what `netreap join` must know of a Nomad client.
type ClientSetup struct {
	CNIFolders
	// RawExec says that the driver is on, and OffersCilium that jobs can have the network mode cni/cilium.
	RawExec, OffersCilium bool
}

// LocalSetup asks the Nomad agent at NOMAD_ADDR, which takes the rights to read agents and nodes.
func (c *Client) LocalSetup(ctx context.Context) (setup ClientSetup, err error) {
	if setup.CNIFolders, err = c.LocalCNIFolders(ctx); err != nil {
		return setup, err
	}
	self, _, err := read[struct {
		Stats struct {
			Client struct {
				NodeID string `json:"node_id"`
			}
		}
	}](ctx, c, "/v1/agent/self", "", api.QueryOptions{})
	if err != nil {
		return setup, err
	}
	node, _, err := readNode[struct {
		Drivers map[string]struct{ Healthy bool }
	}](ctx, c, self.Stats.Client.NodeID, api.QueryOptions{})
	if err != nil {
		return setup, err
	}
	modes, err := c.NetworkModes(ctx, self.Stats.Client.NodeID)
	setup.RawExec, setup.OffersCilium = node.Drivers["raw_exec"].Healthy, slices.Contains(modes, "cni/cilium")
	return setup, err
}
