package agent

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"unique"
)

// The sizes that --bpf-policy-map-max can give an endpoint's policy map.
const (
	DefaultPolicyMapSize = 1 << 14
	smallestPolicyMap    = 1 << 8
	largestPolicyMap     = 1 << 16
)

// policyMapSize reads the flag's value as the agent does.
func policyMapSize(flag string) int {
	size, _ := strconv.Atoi(flag) // The agent does not start on any other value.
	return min(max(size, smallestPolicyMap), largestPolicyMap)
}

// Identity is a workload's, on any node. It outlives its last endpoint until it is collected.
type Identity struct {
	ID     uint32   `json:"id"`
	Labels []string `json:"labels"`
}

// Identities lists, by number, the workloads' identities that the agent knows. A dozen are built in, for Kubernetes.
func (c *Client) Identities(ctx context.Context) (all []Identity, err error) {
	// Below these are the reserved identities, and above them those of address ranges and nodes.
	const first, last = 100, 1<<24 - 1
	err = getEach(ctx, c, "/identity", func(identity Identity) {
		if identity.ID < first || identity.ID > last {
			return
		}
		for i, label := range identity.Labels {
			identity.Labels[i] = unique.Make(label).Value()
		}
		slices.Sort(identity.Labels)
		all = append(all, identity)
	})
	slices.SortFunc(all, func(a, b Identity) int { return int(a.ID) - int(b.ID) })
	return all, err
}

// MapFailures is what has gone wrong with an endpoint's policy map since the agent last wrote all of it.
type MapFailures struct {
	// Whole is a failure to write the whole map. That also happens once where old and new rules do not fit side by side.
	Whole bool
	// Addition is a failure to add new peers. The agent does not try again, and
	// calls the endpoint ready at the next change of identities. 1.15 does not log it.
	Addition bool
}

// MapFailures reads an endpoint's log.
func (c *Client) MapFailures(ctx context.Context, id uint16) (found MapFailures, err error) {
	newestFirst, err := c.endpointLog(ctx, id)
	for _, entry := range newestFirst {
		if strings.HasPrefix(entry.Message, "Successfully regenerated") {
			break
		}
		if message := strings.ToLower(entry.Message); entry.Code == failure {
			found.Whole = found.Whole || strings.Contains(message, "policymap synchronization failed") || strings.Contains(message, "policy map max entries")
			found.Addition = found.Addition || strings.Contains(message, "updating bpf policy maps failed")
		}
	}
	return found, err
}

// Retry has the agent build an endpoint again if its last try has failed. It changes no setting.
func (c *Client) Retry(ctx context.Context, id uint16) error {
	// With no options at all, 1.15 would compile a program that it cannot load.
	return c.do(ctx, http.MethodPatch, endpointPath(id)+"/config", []byte(`{"options": {}}`), nil)
}
