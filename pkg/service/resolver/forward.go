package resolver

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"
)

const (
	// mostWaiting bounds the queries that wait for another server, each of which takes a socket.
	mostWaiting = 1000
	// upstreamTimeout is for the last of the host's name servers, and firstTimeout for each one before it.
	upstreamTimeout = 4 * time.Second
	firstTimeout    = time.Second
	// relayTimeout is shorter than a task's own time-out. A node that has not answered within it is not asked again for silentFor.
	relayTimeout = time.Second
	silentFor    = 3 * time.Second
	// relayOption is the EDNS option that holds the address of a relayed query's first source. The number is for local use.
	relayOption = 65353
)

var errBusy = errors.New("too many queries wait for other servers")

func (r *Resolver) exchange(ctx context.Context, query *dns.Msg, network string, server netip.AddrPort, timeout time.Duration) (*dns.Msg, error) {
	defer r.waiting.Add(-1)
	if r.waiting.Add(1) > mostWaiting {
		return nil, errBusy
	}
	reply, _, err := (&dns.Client{Net: network, Timeout: timeout}).ExchangeContext(ctx, query, server.String())
	return reply, err
}

// forward passes a query for an outside name on, as it is.
func (r *Resolver) forward(ctx context.Context, query *dns.Msg, network string) (*dns.Msg, Outcome) {
	servers := r.Upstreams()
	for i, server := range servers {
		timeout := upstreamTimeout
		if i < len(servers)-1 {
			timeout = firstTimeout
		}
		reply, err := r.exchange(ctx, query, network, server, timeout)
		if err == nil && (i == len(servers)-1 || reply.Rcode != dns.RcodeServerFailure && reply.Rcode != dns.RcodeRefused) {
			return reply, Forwarded
		}
	}
	return failure(query, dns.RcodeServerFailure), Failed
}

func (r *Resolver) tell(asker netip.Addr, name string, reply *dns.Msg) {
	for _, record := range reply.Answer {
		var address netip.Addr
		switch record := record.(type) {
		case *dns.A:
			address, _ = netip.AddrFromSlice(record.A)
		case *dns.AAAA:
			address, _ = netip.AddrFromSlice(record.AAAA)
		}
		if address.IsValid() && r.Answered != nil {
			r.Answered(asker, address.Unmap(), name)
		}
	}
}

// relay has the asker's own node answer, and returns nil if that is away. Only that node can make a service's address work,
// and musl, as in Alpine, asks all its name servers at once and takes the first answer.
//
// It uses TCP, because a kernel limits how often it says that a UDP port is closed.
func (r *Resolver) relay(ctx context.Context, query *dns.Msg, from netip.Addr, node string, server netip.AddrPort) *dns.Msg {
	if until, found := r.silent.Load(node); found && time.Now().Before(until.(time.Time)) {
		return nil
	}
	relayed := (&dns.Msg{MsgHdr: query.MsgHdr, Question: query.Question}).SetEdns0(largestDatagram, false)
	relayed.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_LOCAL{Code: relayOption, Data: from.AsSlice()}}
	start := time.Now()
	reply, err := r.exchange(ctx, relayed, "tcp", server, relayTimeout)
	if err != nil && time.Since(start) >= relayTimeout {
		r.silent.Store(node, time.Now().Add(silentFor))
	}
	// A node that has just started may not know the services, or this one, yet.
	if err != nil || reply.Rcode == dns.RcodeServerFailure || reply.Rcode == dns.RcodeRefused {
		return nil
	}
	reply.Extra = slices.DeleteFunc(reply.Extra, func(record dns.RR) bool { return record.Header().Rrtype == dns.TypeOPT })
	return reply
}

// relayedFor is the first source of a query that another node has relayed.
func relayedFor(query *dns.Msg) (netip.Addr, bool) {
	if opt := query.IsEdns0(); opt != nil {
		for _, option := range opt.Option {
			if local, ok := option.(*dns.EDNS0_LOCAL); ok && local.Code == relayOption {
				return netip.AddrFromSlice(local.Data)
			}
		}
	}
	return netip.Addr{}, false
}
