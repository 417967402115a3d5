package workload

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
)

// TaskConfig is the part of a driver's config that netreap reads. Each driver has its own types.
type TaskConfig struct {
	NetworkMode json.RawMessage `json:"network_mode,omitempty"`
}

// Bypass names a task that leaves its group's network, so that no workload policy governs it. It is empty if none does.
func (j Job) Bypass(group string) string {
	for _, task := range j.group(group).Tasks {
		var mode string
		if json.Unmarshal(task.Config.NetworkMode, &mode) == nil && mode != "" {
			return fmt.Sprintf("its task %.80q has network_mode %.80q, which takes it out of the group's network", task.Name, mode)
		}
	}
	return ""
}

// Ungoverned says why workload policies do not govern all of a group. It is empty if they do.
func (j Job) Ungoverned(group string) string {
	switch mode := j.NetworkMode(group); {
	case j.UsesCNI(group):
		return j.Bypass(group)
	case mode == "":
		return `it has no network mode, and so runs outside Cilium's network: give it network { mode = "cni/cilium" }`
	default:
		return fmt.Sprintf(`its network mode is %.80q, which is outside Cilium's network: use "cni/cilium"`, mode)
	}
}

// TaskMeta lists the keys of the meta that only a group's tasks have, or have with another value, and that so gives no label.
func (j Job) TaskMeta(group string) (keys []string) {
	labelled := j.MergedMeta(group)
	for _, task := range j.group(group).Tasks {
		for _, key := range slices.Sorted(maps.Keys(task.Meta)) {
			if value, has := labelled[key]; (!has || value != task.Meta[key]) && !slices.Contains(keys, key) {
				keys = append(keys, key)
			}
		}
	}
	return keys
}
