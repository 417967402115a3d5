// Package flow holds the records of what talks to what: one for each kind of connection.
// Each node stores its own, and Merge makes the cluster's of them.
package flow

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// FirstEphemeral is the lowest port that Linux gives a client.
const FirstEphemeral = 32768

// Kept is how long a record outlives the last connection of its kind.
const Kept = 14 * 24 * time.Hour

// Protocol is spelled as in a policy.
type Protocol string

// The protocols that are recorded. Of ICMP, those are only the echo requests.
const (
	TCP    Protocol = "TCP"
	UDP    Protocol = "UDP"
	SCTP   Protocol = "SCTP"
	ICMP   Protocol = "ICMP"
	ICMPv6 Protocol = "ICMPv6"
)

// IsICMP says whether a Kind's port is the type of a message.
func (p Protocol) IsICMP() bool { return p == ICMP || p == ICMPv6 }

// Verdict is what became of a connection.
type Verdict string

// The verdicts.
const (
	Passed Verdict = "passed"
	// Dropped is by a policy.
	Dropped Verdict = "dropped"
	// Unanswered passed the policies and found nobody, as on a closed port.
	Unanswered Verdict = "unanswered"
)

// Side is the end at which a connection was seen.
type Side string

// The sides.
const (
	Egress  Side = "egress"
	Ingress Side = "ingress"
)

// Kind is what the connections of one record have in common, besides their verdict.
type Kind struct {
	From     End      `json:"from"`
	To       End      `json:"to"`
	Protocol Protocol `json:"protocol"`
	// Port is 0 for more ports than are worth telling apart.
	Port uint16 `json:"port"`
	// Scan says that those ports were tried in a scan.
	Scan bool `json:"scan,omitempty"`
	// Mapped says that the source came through a mapped port of its own node.
	// The source's rules saw a connection to that node, which has a record of its own.
	Mapped bool `json:"mapped,omitempty"`
}

// ID is short, and the same wherever it is computed.
func (k Kind) ID() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %t %q %t %s %d %t", k.From, k.From.Runs, k.To, k.To.Runs, k.Protocol, k.Port, k.Scan))
	return fmt.Sprintf("%x", sum[:4])
}

// Compare gives kinds a fixed order.
func (k Kind) Compare(o Kind) int {
	if order := k.From.Compare(o.From); order != 0 {
		return order
	}
	if order := k.To.Compare(o.To); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(k.Protocol, o.Protocol), cmp.Compare(k.Port, o.Port), compareFlags(k.Scan, o.Scan), compareFlags(k.Mapped, o.Mapped))
}

// MostAddresses is how many a record keeps for an outside name.
const MostAddresses = 16

// Record is the connections of one kind that had one verdict.
type Record struct {
	Kind
	Verdict Verdict `json:"verdict"`
	// Side is where they were seen. After Merge, only a drop has one.
	Side  Side      `json:"side,omitempty"`
	Count uint64    `json:"count"`
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
	// Lowest and Highest bound the ports, where Port is 0.
	Lowest  uint16 `json:"lowestPort,omitempty"`
	Highest uint16 `json:"highestPort,omitempty"`
	// Addresses are the latest of an outside name, the newest last.
	Addresses []netip.Addr `json:"addresses,omitempty"`
	// Suspect says that they were seen only while their source was scanning.
	Suspect bool `json:"suspect,omitempty"`
	// Open says that one of the connections was found open, and so may outlast a change of policy.
	Open bool `json:"open,omitempty"`
}

// Needed says whether a policy that drops these connections would take something from a workload.
func (r *Record) Needed() bool { return r.Verdict == Passed && !r.Scan && !r.Suspect }

// Ports gives its one port twice, or the bounds of its many.
func (r *Record) Ports() (lowest, highest uint16) {
	if r.Port != 0 {
		return r.Port, r.Port
	}
	return r.Lowest, r.Highest
}

// PortText is such as "8080/tcp".
func (r *Record) PortText() string {
	protocol := strings.ToLower(string(r.Protocol))
	switch {
	case r.Protocol.IsICMP():
		return "ping/" + protocol
	case r.Port == 0:
		return fmt.Sprintf("%d-%d/%s", r.Lowest, r.Highest, protocol)
	}
	return fmt.Sprintf("%d/%s", r.Port, protocol)
}

func (r *Record) String() string { return fmt.Sprintf("%s to %s, %s", r.From, r.To, r.PortText()) }

// Add adds the connections of another record to this one.
func (r *Record) Add(other *Record) {
	r.Count += other.Count
	r.Suspect, r.Open = r.Suspect && other.Suspect, r.Open || other.Open
	if lowest, highest := other.Ports(); r.Port == 0 {
		r.Lowest, r.Highest = min(cmp.Or(r.Lowest, lowest), lowest), max(r.Highest, highest)
	}
	if other.First.Before(r.First) {
		r.First = other.First
	}
	if other.Last.After(r.Last) {
		r.Last = other.Last
	}
	for _, address := range other.Addresses {
		if r.To.Name != "" && !slices.Contains(r.Addresses, address) {
			r.Addresses = append(slices.Clip(r.Addresses), address)
		}
	}
}

// Compare gives records a fixed order.
func (r *Record) Compare(o *Record) int {
	if order := r.Kind.Compare(o.Kind); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(r.Verdict, o.Verdict), cmp.Compare(r.Side, o.Side))
}

// Seen is a workload that a node has run or talked to.
type Seen struct {
	End
	// Labels are the latest that it had.
	Labels []string `json:"labels"`
	// Ran is when it last ran on a node that was recording, if ever.
	Ran time.Time `json:"ran,omitzero"`
}

// Cause says why a Gap is there.
type Cause string

// The causes.
const (
	NotRecording Cause = "it was not recording"
	EventsLost   Cause = "Hubble lost events"
	NoRoom       Cause = "it had no room for some connections that passed"
)

// Gap is a time for which a node's records may lack something.
type Gap struct {
	// From is unset for a node that had workloads before it first recorded.
	From  time.Time `json:"from"`
	To    time.Time `json:"to"`
	Cause Cause     `json:"cause"`
	// Lost counts events or records, where that is known.
	Lost uint64 `json:"lost,omitempty"`
}

// Node is what one node has recorded.
type Node struct {
	// Since is when it began, and Written when it stored this. All times are by its own clock.
	Since, Written time.Time
	Gaps           []Gap
	Workloads      []Seen
	Records        []Record
}
