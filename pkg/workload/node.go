package workload

import (
	"slices"
	"strings"
)

// Keys of a node's labels with SourceNetreap. Its client's meta has SourceMeta.
const (
	KeyNodeName   = "nomad.node_name"
	KeyNodePool   = "nomad.node_pool"
	KeyNodeClass  = "nomad.node_class"
	KeyDatacenter = "nomad.datacenter"
)

// NodeKeys lists them.
func NodeKeys() []string { return []string{KeyNodeName, KeyNodePool, KeyNodeClass, KeyDatacenter} }

// Node is the part of a Nomad node that has labels, under Nomad's JSON names.
type Node struct {
	Name, NodePool, NodeClass, Datacenter string
	Meta                                  map[string]string
}

// Labels gives the node's labels, sorted. Meta may hold secrets, so only the entries in metaKeys become labels.
func (n Node) Labels(metaKeys []string) (labels []string) {
	for key, value := range map[string]string{KeyNodeName: n.Name, KeyNodePool: n.NodePool, KeyNodeClass: n.NodeClass, KeyDatacenter: n.Datacenter} {
		if value != "" {
			labels = append(labels, format(SourceNetreap, key, value))
		}
	}
	for _, key := range metaKeys {
		if value, has := n.Meta[key]; has && !slices.Contains(NodeKeys(), key) && !strings.Contains(key, "=") {
			labels = append(labels, format(SourceMeta, key, value))
		}
	}
	slices.Sort(labels)
	return slices.Compact(labels)
}
