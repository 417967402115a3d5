package sim

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/workload"
)

// listIdentities gives one identity for each distinct set of labels on the node.
func (a *Agent) listIdentities(*http.Request) (int, any) {
	const firstUnreserved = 256
	list, seen := []object{}, map[string]bool{workload.LabelInit: true}
	for _, id := range slices.Sorted(maps.Keys(a.endpoints)) {
		labels := a.endpoints[id].labels
		if key := strings.Join(labels, ";"); !seen[key] {
			list, seen[key] = append(list, object{"id": firstUnreserved + id, "labels": labels}), true
		}
	}
	return http.StatusOK, list
}
