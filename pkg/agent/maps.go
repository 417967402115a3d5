package agent

import (
	"context"
	"encoding/json"
	"io"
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

// Identities lists, by number, the workloads' identities that the agent knows.
func (c *Client) Identities(ctx context.Context) (all []Identity, err error) {
	// Below these are the reserved identities, and above them those of address ranges and nodes.
	const first, last = 1 << 8, 1<<24 - 1
	err = c.do(ctx, http.MethodGet, "/identity", nil, func(r io.Reader) error {
		decoder := json.NewDecoder(r)
		if _, err := decoder.Token(); err != nil {
			return err
		}
		for decoder.More() {
			var identity Identity
			if err := decoder.Decode(&identity); err != nil {
				return err
			}
			if identity.ID < first || identity.ID > last {
				continue
			}
			for i, label := range identity.Labels {
				identity.Labels[i] = unique.Make(label).Value()
			}
			slices.Sort(identity.Labels)
			all = append(all, identity)
		}
		return nil
	})
	slices.SortFunc(all, func(a, b Identity) int { return int(a.ID) - int(b.ID) })
	return all, err
}

// IsMapFailure says whether an endpoint's LastFailure was one to write its policy map.
func IsMapFailure(failure string) bool {
	return strings.Contains(strings.ReplaceAll(strings.ToLower(failure), " ", ""), "policymap")
}
