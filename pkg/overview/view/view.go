// Package view reads what the page shows besides the map: one policy, the recorded connections, the changes and the services.
// An operator serves these, so none of them keeps all policies in memory.
package view

import (
	"context"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/policy/changelog"
	"github.com/netreap/netreap/pkg/service"
)

// Cluster is where the views are read.
type Cluster struct {
	overview.Stores
	// Own is the prefix in the policy store, and Seen the leader's log of writes.
	Own  catalog.Policies
	Seen changelog.Ring
	// Nomad has the histories of the policies in Nomad Variables.
	Nomad *nomad.Client
}

// policiesIn gives the policies in a namespace's Nomad Variables, or for "" those in the policy store.
func (c Cluster) policiesIn(namespace string) (*catalog.Policies, error) {
	if namespace == "" {
		return &c.Own, nil
	}
	variables, err := c.Nomad.VariableStore(namespace)
	return &catalog.Policies{Store: variables, Prefix: keys.Folder(keys.Policies), Namespace: namespace}, err
}

// Services is what `netreap service list` shows.
type Services struct {
	// Off says that no operator runs with --services.
	Off      bool              `json:"off"`
	Services []service.Service `json:"services"`
	Problems []service.Problem `json:"problems"`
}

// Services reads all services, with their instances and problems.
func (c Cluster) Services(ctx context.Context) (Services, error) {
	state, err := service.Read(ctx, c.KV, service.Keys(c.Cluster))
	if err != nil {
		return Services{}, err
	}
	return Services{len(state.Running) == 0, state.Services(), state.Problems()}, nil
}
