// Package workload decides which labels a Nomad allocation gets.
package workload

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cilium/cilium/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Sources of the labels that netreap gives.
const (
	SourceNetreap = "netreap"
	SourceMeta    = "nomad"
)

// Keys of the labels with SourceNetreap.
const (
	KeyJob       = "nomad.job_id"
	KeyParentJob = "nomad.parent_job_id"
	KeyNamespace = "nomad.namespace"
	KeyGroup     = "nomad.task_group_id"
)

// Keys lists the keys with SourceNetreap that a workload's labels can have, except those for its services.
func Keys() []string { return []string{KeyJob, KeyParentJob, KeyNamespace, KeyGroup, KeyPolicy} }

// Job is the part of a Nomad job that netreap reads, under Nomad's JSON names.
type Job struct {
	ID               string
	ParentID         string
	Namespace        string
	Meta             map[string]string
	TaskGroups       []Group
	ParameterizedJob *Parameters
	Type             string `json:",omitempty"`
	// Periodic is set for a job that Nomad runs on a schedule.
	Periodic *struct{} `json:",omitempty"`
	Name     string    `json:",omitempty"`
}

// Group is a task group.
type Group struct {
	Name     string
	Meta     map[string]string
	Tasks    []Task
	Networks []Network `json:",omitempty"`
	Services []Service `json:",omitempty"`
}

// Task is a task. Its meta gives no labels, since a group's tasks share one endpoint.
type Task struct {
	Meta     map[string]string
	Services []Service `json:",omitempty"`
	Name     string    `json:",omitempty"`
	// Lifecycle is set for a task that runs before, beside or after the main ones.
	Lifecycle *struct{}  `json:",omitempty"`
	Config    TaskConfig `json:",omitzero"`
}

// Parameters name the meta that each dispatch of a job may set.
type Parameters struct {
	MetaRequired []string
	MetaOptional []string
}

// Options shape the labels.
type Options struct {
	// Filter leaves meta out. Nil keeps all.
	Filter *Filter
	// ShareRuns gives all runs of a periodic or parameterized job one identity.
	ShareRuns bool
	// Services adds a label for each service, with the names that they have in that Placement.
	Services  bool
	Placement Placement
	// JobPolicies makes the label KeyPolicy of the meta MetaPolicy.
	JobPolicies bool
}

// Result holds an allocation's labels, sorted, as "source:key=value".
type Result struct {
	Labels []string
	// LeftOut has a sentence for each meta entry that may not be a label, and one for the values that were dropped to stay within MaxLabelBytes.
	LeftOut []string
	// Filtered are the meta keys that Options left out.
	Filtered []string
}

// NextRun is the job as Nomad would next start it. A periodic or parameterized one runs only as a
// child. No selector can name a child's ID, so a placeholder stands in for it.
func (j Job) NextRun() Job {
	switch {
	case j.ParentID != "":
	case j.ParameterizedJob != nil:
		j.ID, j.ParentID = j.ID+"/dispatch-ID", j.ID
	case j.Periodic != nil:
		j.ID, j.ParentID = j.ID+"/periodic-TIME", j.ID
	}
	return j
}

// Labels derives the labels of a group's allocations.
func Labels(job Job, group string, options Options) (Result, error) {
	if !slices.ContainsFunc(job.TaskGroups, func(g Group) bool { return g.Name == group }) {
		return Result{}, fmt.Errorf("job %q has no group %q", job.ID, group)
	}
	own := map[string]string{KeyJob: job.ID, KeyNamespace: job.Namespace, KeyGroup: group}
	var perRun []string
	if job.ParentID != "" {
		own[KeyParentJob] = job.ParentID
		if options.ShareRuns {
			own[KeyJob] = job.ParentID
			if p := job.ParameterizedJob; p != nil {
				perRun = slices.Concat(p.MetaRequired, p.MetaOptional)
			}
		}
	}
	if options.Services {
		for _, key := range job.ServiceKeys(group, options.Placement) {
			own[key] = ServiceLabelValue
		}
	}
	if options.JobPolicies {
		if policy, has, err := job.OwnPolicy(group); err != nil {
			return Result{}, err
		} else if has {
			own[KeyPolicy] = policy.Hash
		}
	}
	var result Result
	for key, value := range own {
		// An identity's key is its labels joined with ";", which a job's ID may hold.
		result.Labels = append(result.Labels, format(SourceNetreap, key, strings.ReplaceAll(value, ";", "%3B")))
	}

	meta := job.MergedMeta(group)
	for _, key := range slices.Sorted(maps.Keys(meta)) {
		switch reason := forbidden(key, meta[key]); {
		case options.JobPolicies && isPolicyKey(key):
		case options.JobPolicies && key == KeyPolicy:
			result.LeftOut = append(result.LeftOut, fmt.Sprintf("meta %q is left out: it could pass for the label of a job's own policy", key))
		case reason != "":
			result.LeftOut = append(result.LeftOut, fmt.Sprintf("meta %q is left out: %s", key, reason))
		case options.Services && strings.HasPrefix(key, KeyServicePrefix):
			result.LeftOut = append(result.LeftOut, fmt.Sprintf("meta %q is left out: it could pass for the label of a service", key))
		case slices.Contains(perRun, key) || !options.Filter.keeps(SourceMeta, key):
			result.Filtered = append(result.Filtered, key)
		default:
			result.Labels = append(result.Labels, format(SourceMeta, key, meta[key]))
		}
	}
	if err := result.shrink(); err != nil {
		return Result{}, err
	}
	slices.Sort(result.Labels)
	return result, nil
}

func format(source, key, value string) string {
	return (&labels.Label{Source: source, Key: key, Value: value}).String()
}

// forbidden says how a meta entry could replace, hide or imitate another label.
// Cilium keys a label set without the sources, and a selector with no source matches any.
func forbidden(key, value string) string {
	switch {
	case key == "":
		return "its key is empty"
	case slices.Contains([]string{KeyJob, KeyParentJob, KeyNamespace, KeyGroup}, key):
		return "it would take the place of the label " + SourceNetreap + ":" + key
	case strings.ContainsAny(key, ";=:") || strings.HasPrefix(key, "$"):
		return `a key with ";", "=", ":" or a leading "$" could read as another label`
	case strings.Contains(value, ";"):
		return `a value with ";" could read as two labels`
	case strings.HasPrefix(key, "io.cilium.") || strings.HasPrefix(key, "io.kubernetes."):
		return "Cilium gives that key a meaning of its own"
	case IsReservedKey(key):
		return "Cilium could take the workload for reserved:" + key + "; give the entry another key"
	}
	return ""
}

// IsReservedKey says whether a supported Cilium has a reserved identity of that name. It looks
// for most of these by key alone: "host" turns policy off up to 1.17, "init" forces default-deny,
// and the names of nodes and of the world decide which CIDR rules match.
func IsReservedKey(key string) bool {
	switch key {
	case labels.IDNameHost, labels.IDNameInit, labels.IDNameRemoteNode, labels.IDNameKubeAPIServer,
		labels.IDNameWorld, labels.IDNameWorldIPv4, labels.IDNameWorldIPv6,
		labels.IDNameHealth, labels.IDNameIngress, labels.IDNameUnmanaged,
		labels.IDNameAggregateCluster, labels.IDNameAggregateClusterMesh, labels.IDNameAggregateWorld, labels.IDNameAggregateRemoteNode,
		"overlay-to-encrypt": // Cilium 1.16 to 1.19.
		return true
	}
	return false
}

// CheckMeta returns an error if one of the labels comes from meta that Labels leaves out.
// What an agent does with such a label depends on its version.
func CheckMeta(given []string) error {
	for _, label := range given {
		if entry, isMeta := strings.CutPrefix(label, SourceMeta+":"); isMeta {
			key, value, _ := strings.Cut(entry, "=")
			if reason := forbidden(key, value); reason != "" {
				return fmt.Errorf("meta %q may not be a label: %s", key, reason)
			}
		}
	}
	return nil
}

// Unselectable says why no selector can name a label, or nothing if one can.
func Unselectable(label string) string {
	parsed := labels.ParseLabel(label)
	switch {
	case len(validation.IsQualifiedName(parsed.Key)) > 0:
		return `a selector's key is up to 63 letters, digits, "-", "_" or ".", after an optional DNS name and "/"`
	case len(validation.IsValidLabelValue(parsed.Value)) > 0:
		return `a selector's value is up to 63 letters, digits, "-", "_" or ".", and begins and ends with a letter or digit`
	}
	return ""
}

// Matches says whether an endpoint needs no new labels: its identity has only
// wanted labels, and the agent has chosen to ignore the others.
func Matches(want, identity, ignored []string) bool {
	unwanted := func(label string) bool { return !slices.Contains(want, label) }
	missing := func(label string) bool { return !slices.Contains(identity, label) && !slices.Contains(ignored, label) }
	return !slices.ContainsFunc(identity, unwanted) && !slices.ContainsFunc(want, missing)
}
