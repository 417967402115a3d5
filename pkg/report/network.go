package report

import (
	"encoding/json"
	"slices"

	"github.com/netreap/netreap/pkg/workload"
)

// Values of Settings.Enforcement, as in the agent's --enable-policy. For "default" the field is empty.
const (
	EnforceAlways = "always"
	EnforceNever  = "never"
)

// Settings are those of a node that change the verdicts of its policies.
type Settings struct {
	Enforcement    string `json:"enforcement,omitempty"`
	Audit          bool   `json:"audit,omitempty"`
	AllowLocalhost bool   `json:"allowLocalhost,omitempty"`
	AllowChecks    bool   `json:"allowChecks,omitempty"`
	HostFirewall   bool   `json:"hostFirewall,omitempty"`
	DualStack      bool   `json:"dualStack,omitempty"`
	// CIDRsMatchNodes is the agent's --policy-cidr-match-mode=nodes.
	CIDRsMatchNodes bool `json:"cidrsMatchNodes,omitempty"`
	// Unusual names the agent's flags under which netreap cannot tell how a connection's addresses are translated.
	Unusual string `json:"unusual,omitempty"`
}

// Network is what decides the verdicts on a node, besides the policies.
type Network struct {
	Settings
	// Allocations lists every allocation of an identity, if one of them has anything to report besides that identity.
	Allocations []Allocation `json:"allocations,omitempty"`
}

// MaxExposureBytes bounds the JSON of the ports and checks in a report.
const MaxExposureBytes = 32 << 10

// Allocation is what decides an allocation's verdicts besides its identity: its mapped ports, its checks and the state of its endpoint.
type Allocation struct {
	Identity uint32 `json:"identity"`
	workload.Exposure
	// Audit says that its own endpoint is in audit mode, and Isolated that its policy map is full.
	Audit    bool `json:"audit,omitempty"`
	Isolated bool `json:"isolated,omitempty"`
	// Unread says that the operator has yet to read it from Nomad.
	Unread bool `json:"unread,omitempty"`
	// Omitted says that its ports and checks do not fit in the report.
	Omitted bool `json:"omitted,omitempty"`
}

// Fit takes the ports and checks out of the allocations that have most, until the rest are within MaxExposureBytes.
func Fit(allocations []Allocation) {
	sizes, order, total := make([]int, len(allocations)), make([]int, len(allocations)), 0
	for i, a := range allocations {
		text, _ := json.Marshal(a.Exposure) // It holds only types that always encode.
		sizes[i], order[i], total = len(text), i, total+len(text)
	}
	slices.SortStableFunc(order, func(a, b int) int { return sizes[b] - sizes[a] })
	for _, i := range order {
		if total > MaxExposureBytes {
			allocations[i].Exposure, allocations[i].Omitted, total = workload.Exposure{}, true, total-sizes[i]
		}
	}
}

// Labelling is how a node derives labels, for a command that needs those of a job that does not run.
type Labelling struct {
	ShareRuns bool     `json:"shareRuns,omitempty"`
	Patterns  []string `json:"patterns,omitempty"`
	// File says that a --label-prefix-file adds to the patterns.
	File bool `json:"file,omitempty"`
	// Services is the operator's --services.
	Services bool `json:"services,omitempty"`
	// JobPolicies is its --job-policies.
	JobPolicies workload.Namespaces `json:"jobPolicies,omitempty"`
}

// Recording is the state of a node that records its connections, with --flows.
type Recording struct {
	// Problem says why some of its connections may not be in its stored records, if so.
	Problem string `json:"problem,omitempty"`
	Remedy  string `json:"remedy,omitempty"`
	// Verbose says that its agent makes events of every packet.
	Verbose bool `json:"verbose,omitempty"`
	// Names says that its agent can enforce toFQDNs.
	Names bool `json:"names,omitempty"`
	// DNSPort is the port of the node's resolver, with --services.
	DNSPort uint16 `json:"dnsPort,omitempty"`
}
