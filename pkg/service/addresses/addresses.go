// Package addresses decides which address each service has. It does no I/O.
package addresses

import (
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/netreap/netreap/pkg/service"
)

// Cluster is what the leader knows.
type Cluster struct {
	CIDR netip.Prefix
	// Taken are the ranges and addresses of the nodes, each with a description.
	Taken map[netip.Prefix]string
	// Stored is what the kvstore has. An unreadable record has no Address.
	Stored map[service.Name]service.Address
	// InUse has the services with an instance, and LastPorts the ports that each had when it last did.
	InUse     map[service.Name]bool
	LastPorts map[service.Name][]uint16
	// Remembered finds the address that a service had before the kvstore lost it.
	Remembered func(service.Name) netip.Addr
	// Quarantine is how long a name outlasts its last instance, and then how long its address stays unused.
	Quarantine time.Duration
	Now        time.Time
}

// Plan is what to change.
type Plan struct {
	Put    map[service.Name]service.Address
	Delete []service.Name
	// Problem is why some service gets no address, if so.
	Problem service.Problem
}

// CheckCIDR says whether a range can hold services.
func CheckCIDR(text string) (netip.Prefix, error) {
	cidr, err := netip.ParsePrefix(text)
	if err != nil || !cidr.Addr().Is4() || cidr != cidr.Masked() || cidr.Bits() < 8 || cidr.Bits() > 30 || !cidr.Addr().IsGlobalUnicast() {
		return cidr, fmt.Errorf("--service-cidr %q: give an IPv4 range from /8 to /30 that nothing else uses, such as 10.127.0.0/16", text)
	}
	return cidr, nil
}

// Decide ages the services that have no instance, and gives the others an address.
func Decide(c Cluster) Plan {
	p := Plan{Put: map[service.Name]service.Address{}}
	used := map[netip.Addr]bool{}
	var homeless []service.Name
	for name, record := range c.Stored {
		used[record.Address] = true
		idle := c.Now.Sub(record.IdleSince)
		switch {
		case c.InUse[name]:
		case !record.Address.IsValid(), !record.IdleSince.IsZero() && record.Retired && idle >= 2*c.Quarantine:
			p.Delete = append(p.Delete, name)
		case record.IdleSince.IsZero():
			p.Put[name] = service.Address{Address: record.Address, IdleSince: c.Now, Ports: c.LastPorts[name]}
		case !record.Retired && idle >= c.Quarantine:
			// IdleSince is moved, so that the address stays unused for a whole quarantine from now, however late this review is.
			p.Put[name] = service.Address{Address: record.Address, IdleSince: c.Now.Add(-c.Quarantine), Retired: true}
		}
	}
	for _, name := range slices.SortedFunc(maps.Keys(c.InUse), service.Name.Compare) {
		record := c.Stored[name]
		if remembered := c.Remembered(name); !record.Address.IsValid() && remembered.IsValid() && !used[remembered] {
			record.Address, used[remembered] = remembered, true
			p.Put[name] = record
		}
		switch {
		case !record.Address.IsValid(), !c.CIDR.Contains(record.Address) && c.overlap(netip.PrefixFrom(record.Address, 32)) != "":
			// An address from an earlier --service-cidr stays, unless the nodes now use it.
			homeless = append(homeless, name)
		case !record.IdleSince.IsZero():
			p.Put[name] = service.Address{Address: record.Address}
		}
	}
	problem := service.Problem{Kind: service.ProblemAddress, Subject: "--service-cidr " + c.CIDR.String()}
	if other := c.overlap(c.CIDR); other != "" {
		problem.Cause, problem.Remedy = "it overlaps "+other+", so no new service gets an address", "give every operator a range that nothing else uses"
		p.Problem = problem
		return p
	}
	for i, name := range homeless {
		address, found := choose(c.CIDR, name, used)
		if !found {
			problem.Cause = fmt.Sprintf("it is used up, so %s and %d more have no address", name, len(homeless)-i-1)
			problem.Remedy = "give every operator a wider range; the services keep the addresses that they have"
			p.Problem = problem
			break
		}
		p.Put[name], used[address] = service.Address{Address: address}, true
	}
	return p
}

// overlap describes a range of the nodes that shares addresses with r, or is empty.
func (c Cluster) overlap(r netip.Prefix) (first string) {
	for taken, what := range c.Taken {
		if text := fmt.Sprintf("%s, %s", taken, what); taken.Overlaps(r) && (first == "" || text < first) {
			first = text
		}
	}
	return first
}

// choose starts at a hash of the name, so that a service most likely gets its old address even when all memory of that is lost.
func choose(cidr netip.Prefix, name service.Name, used map[netip.Addr]bool) (netip.Addr, bool) {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(name.String())) // A hash takes every write.
	// The first and the last address of the range stay out.
	first, size := binary.BigEndian.Uint32(cidr.Addr().AsSlice())+1, uint32(1)<<(32-cidr.Bits())-2
	for step := range size {
		address := netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, first+(hash.Sum32()%size+step)%size)))
		if !used[address] {
			return address, true
		}
	}
	return netip.Addr{}, false
}
