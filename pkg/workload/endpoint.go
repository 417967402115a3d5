package workload

import (
	"regexp"
	"slices"
	"strings"
)

// LabelInit marks an endpoint that has no identity yet. Its traffic is dropped.
const LabelInit = "reserved:init"

var allocationID = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// IsAllocationID says whether a CNI container ID has the form that Nomad passes.
func IsAllocationID(containerID string) bool { return allocationID.MatchString(containerID) }

// Foreign says whether someone other than netreap has labelled an endpoint.
func Foreign(labels []string) bool {
	return slices.ContainsFunc(labels, func(label string) bool {
		source, _, _ := strings.Cut(label, ":")
		return label != LabelInit && source != SourceNetreap && source != SourceMeta
	})
}

// JobOf reads "namespace/job" and the group from an endpoint's labels. Each is empty if they do not give it.
func JobOf(labels []string) (job, group string) {
	if job = Value(labels, KeyJob); job != "" {
		job = Value(labels, KeyNamespace) + "/" + job
	}
	return job, Value(labels, KeyGroup)
}

// Value is that of one of netreap's own labels, such as KeyJob. It is empty if there is no such label.
func Value(labels []string, key string) string {
	prefix := SourceNetreap + ":" + key + "="
	for _, label := range labels {
		if value, found := strings.CutPrefix(label, prefix); found {
			return value
		}
	}
	return ""
}

// LabelsOfName gives the labels of a namespace, and perhaps of a job in it and of that job's group.
func LabelsOfName(parts ...string) []string {
	labels := make([]string, len(parts))
	for i, key := range []string{KeyNamespace, KeyJob, KeyGroup}[:len(parts)] {
		labels[i] = SourceNetreap + ":" + key + "=" + parts[i]
	}
	return labels
}
