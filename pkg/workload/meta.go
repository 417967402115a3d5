package workload

import (
	"maps"
	"slices"
)

// MergedMeta is the job's meta, overridden by the group's.
func (j Job) MergedMeta(group string) map[string]string {
	meta := map[string]string{}
	maps.Copy(meta, j.Meta)
	maps.Copy(meta, j.group(group).Meta)
	return meta
}

// MetaCanMove says whether an update in place could change MergedMeta. Nomad replaces an
// allocation when a task would see other meta, so such an update can only move entries
// between a task and its group or job. With no entries, there is nothing to move.
func (j Job) MetaCanMove(group string) bool {
	return len(j.MergedMeta(group)) > 0 || slices.ContainsFunc(j.group(group).Tasks, func(t Task) bool { return len(t.Meta) > 0 })
}

// group is empty if the job has none of that name.
func (j Job) group(name string) Group {
	for _, group := range j.TaskGroups {
		if group.Name == name {
			return group
		}
	}
	return Group{}
}
