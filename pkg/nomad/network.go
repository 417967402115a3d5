package nomad

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	"github.com/hashicorp/nomad/api"

	"github.com/netreap/netreap/pkg/workload"
)

// Resources are what Nomad has set aside for an allocation.
type Resources struct {
	Shared struct{ Ports []workload.Port }
}

// NetworkStatus is what a client last reported of an allocation's network. It is not updated when the network is lost.
type NetworkStatus struct {
	Address     string
	AddressIPv6 string `json:",omitempty"`
}

// Exposure is the ways into the allocation that its job declares.
func (a Allocation) Exposure() workload.Exposure {
	return a.Job.Exposure(a.TaskGroup, a.AllocatedResources.Shared.Ports)
}

func (a Allocation) wantedOnCNI() bool {
	return a.DesiredStatus == api.AllocDesiredStatusRun && a.Job.UsesCNI(a.TaskGroup)
}

// WantedIn says whether Nomad wants the allocation to run on a CNI network, and last had it at an address in those ranges.
// Nomad 1.7 forgets the address when its client restarts. Only the network of the shipped conflist counts then.
func (a Allocation) WantedIn(ranges []netip.Prefix) bool {
	address, err := netip.ParseAddr(a.NetworkStatus.Address)
	if err != nil {
		return a.wantedOnCNI() && a.Job.NetworkMode(a.TaskGroup) == "cni/cilium"
	}
	return a.wantedOnCNI() && slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(address) })
}

// IsSystem says whether its job runs on every node. Nomad replaces such an allocation only when it next evaluates the job.
func (a Allocation) IsSystem() bool {
	return a.Job.Type == api.JobTypeSystem || a.Job.Type == api.JobTypeSysbatch
}

// Abandoned says whether it is a system job's, and a restart of Docker or of the node failed it after it had run.
func (a Allocation) Abandoned() bool {
	if !a.IsSystem() || !a.wantedOnCNI() || a.ClientStatus != api.AllocClientStatusFailed || a.NextAllocation != "" {
		return false
	}
	restarted := func(e TaskEvent) bool {
		// A task came back before Docker was whole, or the client died before it had noted the network.
		return e.Type == api.TaskDriverFailure || strings.Contains(e.DisplayMessage, "network already configured but not found in state")
	}
	for _, task := range a.TaskStates {
		// The replacement of one that never started would fare no better.
		if !task.StartedAt.IsZero() && slices.ContainsFunc(task.Events, restarted) {
			return true
		}
	}
	return false
}

// NodeAllocations lists the node's allocations that the token may see. It is heavy: Nomad sends each with its job.
func (c *Client) NodeAllocations(ctx context.Context, nodeID string) ([]Allocation, error) {
	return c.AllocationsIn(ctx, "", nodeID)
}

// Stop is `nomad alloc stop`: Nomad stops the allocation, if it runs, and evaluates its job. It takes the right alloc-lifecycle.
func (c *Client) Stop(ctx context.Context, a Allocation) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	token, err := c.token()
	if err != nil {
		return err
	}
	path := "/v1/allocation/" + url.PathEscape(a.ID) + "/stop"
	if a.Job.Type == api.JobTypeBatch {
		path += "?reschedule=true"
	}
	if _, err = c.api.Raw().Write(path, nil, nil, (&api.WriteOptions{AuthToken: token, Namespace: a.Namespace}).WithContext(ctx)); err != nil {
		return fmt.Errorf("stopping allocation %s: %w", a.ID, err)
	}
	return nil
}

// Attributes are what a Nomad client has found out about its machine.
type Attributes map[string]string

// Attributes reads a node's attributes.
func (c *Client) Attributes(ctx context.Context, nodeID string) (Attributes, error) {
	node, _, err := readNode[struct{ Attributes Attributes }](ctx, c, nodeID, api.QueryOptions{})
	return node.Attributes, err
}

// RunsDocker says whether the client has found Docker.
func (a Attributes) RunsDocker() bool { return a["driver.docker"] != "" }

// CNICheck returns nil if the client runs CNI's CHECK on the networks that it finds at its start, and otherwise why not.
func (a Attributes) CNICheck() error {
	atLeast := func(name, least string) bool {
		version, err := semver.ParseTolerant(strings.TrimSuffix(a[name], "+ent"))
		return err == nil && version.GTE(semver.MustParse(least))
	}
	switch {
	case !atLeast("nomad.version", "1.9.5"):
		return fmt.Errorf("it takes Nomad 1.9.5, and this is %s", a["nomad.version"])
	case !atLeast("plugins.cni.version.bridge", "1.3.0"):
		return errors.New("it takes the CNI plugin bridge, 1.3.0 or later, in Nomad's cni_path")
	}
	return nil
}
