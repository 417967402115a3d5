// Package resolver answers DNS for a node's workloads, for its own programs, and for the workloads of a node whose operator is away.
package resolver

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/miekg/dns"

	"github.com/netreap/netreap/pkg/service"
)

// ErrNoService is a name that certainly does not exist. Any other error of a Catalogue means that it cannot tell now.
var ErrNoService = errors.New("no such service")

// Catalogue knows the services. A method that waits gives up after a few seconds.
type Catalogue interface {
	// Exists returns nil if there is a service of that name.
	Exists(ctx context.Context, name service.Name) error
	// Find returns a service with its instances.
	Find(ctx context.Context, name service.Name) (service.Service, error)
	// Use is Find that returns only once the service's address works on this node. It stays so while that user runs.
	// The zero user stands for any workload of the node.
	Use(ctx context.Context, name service.Name, user netip.Addr) (service.Service, error)
	// WorksOn says whether a service's address is known to work on another node.
	WorksOn(ctx context.Context, node string, name service.Name) bool
}

// Outcome is what became of a query.
type Outcome int

// The outcomes.
const (
	Answered Outcome = iota
	Unknown
	Forwarded
	Relayed
	Failed
	Refused
	outcomes
)

func (o Outcome) String() string {
	return [outcomes]string{"answered", "unknown", "forwarded", "relayed", "failed", "refused"}[o]
}

// Resolver is safe for concurrent use once its fields are set.
type Resolver struct {
	Catalogue Catalogue
	// Fleet gives the newest view of the nodes.
	Fleet func() *Fleet
	// Upstreams gives the host's own name servers.
	Upstreams func() []netip.AddrPort
	// Answered, if set, is called with each address in the answer for an outside name, before the asker gets that answer.
	Answered func(asker, address netip.Addr, name string)

	counts  [outcomes]atomic.Uint64
	waiting atomic.Int64
	// silent has, by node, until when its resolver is not asked again.
	silent sync.Map
}

// Counts says how many queries had each outcome.
func (r *Resolver) Counts() map[Outcome]uint64 {
	counts := map[Outcome]uint64{}
	for o := range outcomes {
		counts[o] = r.counts[o].Load()
	}
	return counts
}

// asker is who a query is answered for.
type asker struct {
	// onHost is a program on the node's own network, where services' addresses do not work.
	onHost bool
	// node is set for another node than this one.
	node string
	// user is a workload of this node, if the query's source tells which.
	user netip.Addr
}

// ForHost serves the programs on the node's own network, on a loopback address.
func (r *Resolver) ForHost(ctx context.Context) dns.Handler { return r.handler(ctx, true) }

// ForWorkloads serves the cluster's workloads.
func (r *Resolver) ForWorkloads(ctx context.Context) dns.Handler { return r.handler(ctx, false) }

func (r *Resolver) handler(ctx context.Context, onHost bool) dns.Handler {
	return dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		var from netip.Addr
		network, size := "tcp", dns.MaxMsgSize
		switch address := w.RemoteAddr().(type) {
		case *net.UDPAddr:
			from, network, size = address.AddrPort().Addr().Unmap(), "udp", dns.MinMsgSize
		case *net.TCPAddr:
			from = address.AddrPort().Addr().Unmap()
		}
		reply, outcome := r.respond(ctx, query, from, network, onHost)
		r.counts[outcome].Add(1)
		if opt := query.IsEdns0(); opt != nil {
			if size = max(size, min(int(opt.UDPSize()), largestDatagram)); reply.IsEdns0() == nil {
				reply.SetEdns0(largestDatagram, false)
			}
		}
		reply.Truncate(size)
		_ = w.WriteMsg(reply) // The client asks again.
	})
}

// largestDatagram is the size of the largest answer by UDP. It is small enough to cross a tunnel unfragmented.
const largestDatagram = 1232

func (r *Resolver) respond(ctx context.Context, query *dns.Msg, from netip.Addr, network string, onHost bool) (*dns.Msg, Outcome) {
	fleet := r.Fleet()
	who, member := fleet.place(from)
	if onHost {
		who, member = asker{onHost: true}, from.IsLoopback()
	}
	if !member || len(query.Question) != 1 || query.Opcode != dns.OpcodeQuery {
		return failure(query, dns.RcodeRefused), Refused
	}
	name := strings.ToLower(query.Question[0].Name)
	if !strings.HasSuffix("."+name, "."+zone) {
		reply, outcome := r.forward(ctx, query, network)
		r.tell(from, name, reply)
		return reply, outcome
	}
	if original, relayed := relayedFor(query); relayed && !onHost {
		if who, _ = fleet.place(original); who.node != "" {
			return failure(query, dns.RcodeRefused), Refused
		}
	} else if who.node != "" {
		if reply := r.relay(ctx, query, from, who.node, fleet.address(who.node)); reply != nil {
			return reply, Relayed
		}
	}
	return r.answer(ctx, query, name, who)
}

func failure(query *dns.Msg, code int) *dns.Msg {
	reply := new(dns.Msg).SetRcode(query, code)
	reply.RecursionAvailable = code != dns.RcodeRefused
	return reply
}
