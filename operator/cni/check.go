package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
)

// check says whether the allocation still has its network. Nomad answers a failure by
// destroying the namespace, so only the namespace is asked, and a doubt counts as success.
func check(ctx context.Context, cilium delegate) error {
	netns, name := cilium.env.get("CNI_NETNS"), cilium.env.get("CNI_IFNAME")
	missing, err := linkMissing(netns, name)
	if err != nil {
		_, _ = fmt.Fprintf(cilium.stderr, "netreap-cni: %s keeps its network, which cannot be checked: %v\n", cilium.env.get("CNI_CONTAINERID"), err)
	}
	if !missing {
		return nil
	}
	lost := fmt.Errorf("the network namespace %s has no %s, as after a restart of Docker", netns, name)
	return errors.Join(lost, tearDown(ctx, cilium))
}

// tearDown does the DEL that Nomad leaves out between a failed CHECK and the next ADD. The agent
// would refuse a second endpoint for the allocation, and the old port mappings would hide the new.
func tearDown(ctx context.Context, cilium delegate) error {
	_, errEndpoint := cilium.run(ctx, "CNI_COMMAND=DEL")

	var network struct {
		Version string `json:"cniVersion"`
		Name    string `json:"name"`
	}
	if err := json.Unmarshal(cilium.config, &network); err != nil {
		return errors.Join(errEndpoint, err)
	}
	portmap := cilium
	if portmap.path = findPlugin("portmap", filepath.SplitList(cilium.env.get("CNI_PATH"))); portmap.path == "" {
		return errEndpoint
	}
	// portmap removes all of a container's mappings, but only if it is shown one.
	name, _ := json.Marshal(network.Name) // A string always marshals.
	portmap.config = fmt.Appendf(nil, `{"cniVersion": %q, "name": %s, "type": "portmap",
		"runtimeConfig": {"portMappings": [{"hostPort": 1, "containerPort": 1, "protocol": "tcp"}]}}`, network.Version, name)
	_, errPorts := portmap.run(ctx, "CNI_COMMAND=DEL")
	return errors.Join(errEndpoint, errPorts)
}
