package services

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/miekg/dns"
	"golang.org/x/net/netutil"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/service/balancer"
	"github.com/netreap/netreap/pkg/service/resolver"
)

const (
	mostConnections = 1000
	retryInterval   = 2 * time.Second
)

// site is the agent's settings that the resolver and the file depend on.
type site struct {
	node, file string
	router     netip.Addr
	ranges     []netip.Prefix
}

func siteOf(run agent.Run) site {
	return site{node: run.NodeName, file: run.Balancer.File, router: run.Network.Router, ranges: run.Network.Ranges}
}

func (a site) equal(b site) bool {
	return a.node == b.node && a.file == b.file && a.router == b.router && slices.Equal(a.ranges, b.ranges)
}

// serve runs the resolver and keeps the agent's file. Both go on while the agent restarts, unless its settings change.
func (s *Services) serve(life context.Context, health cell.Health) error {
	for life.Err() == nil {
		run, changed, err := s.in.Agent.Await(life)
		if err != nil {
			return nil
		}
		able, problems := balancer.CheckAgent(run.Settings)
		if s.setProblems("agent", problems...); !able {
			health.Degraded("No services", problems[0])
			s.withdrawDNS()
			s.decided.Set(struct{}{})
			select {
			case <-changed:
			case <-life.Done():
			}
			continue
		}
		at := siteOf(run)
		ctx, cancel := context.WithCancel(life)
		go func() { s.awaitOtherSite(ctx, at); cancel() }()
		err = s.serveAt(life, ctx, at, health)
		if cancel(); err != nil {
			s.decided.Set(struct{}{})
			return err
		}
	}
	return nil
}

// awaitOtherSite returns when the agent has other settings, or this operator has lost the node.
func (s *Services) awaitOtherSite(ctx context.Context, at site) {
	for ctx.Err() == nil {
		run, owner, changed := s.in.Agent.Get()
		able, problems := balancer.CheckAgent(run.Settings)
		if !owner || !able || !siteOf(run).equal(at) {
			return
		}
		s.setProblems("agent", problems...)
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// serveAt runs until ctx ends. If life has ended too, the operator is stopping, and other nodes take its look-ups first.
func (s *Services) serveAt(life, ctx context.Context, at site, health cell.Health) error {
	out, err := s.openSink(at.file)
	if err != nil {
		return s.fail("file", service.Problem{
			Kind: service.ProblemAgent, Subject: "the agent's --lb-state-file", Cause: fmt.Sprintf("%s cannot be used: %v", at.file, err),
			Remedy: "give the agent a file of netreap's own, in a directory that has the same path for both: " + balancer.Flags,
		})
	}
	s.setProblems("file")
	own := service.Resolver{Address: netip.AddrPortFrom(at.router, s.in.Config.DNSPort), Ranges: slices.Concat(at.ranges, hostAddresses(at.ranges))}
	s.setFleet(at.node, own)

	answering, stopAnswering := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	defer running.Wait()
	defer stopAnswering()
	running.Go(func() {
		s.listen(answering, "--dns-port", own.Address, s.resolver.ForWorkloads(answering), func() { s.own.Set(own) })
	})
	if s.listening.host.IsValid() {
		running.Go(func() {
			s.listen(answering, "--dns-host-address", s.listening.host, s.resolver.ForHost(answering), func() {})
		})
	}
	running.Go(func() { s.followFleet(answering, at.node, own) })
	running.Go(func() { s.confirm(answering) })
	running.Go(func() { out.verify(ctx, health) })
	out.run(ctx)
	s.own.Clear()
	if life.Err() != nil {
		s.handOver(out, at.node, own)
	}
	return nil
}

func (s *Services) fail(part string, p service.Problem) error {
	s.setProblems(part, p)
	return p
}

// hostAddresses are the node's own, outside its workloads' ranges.
func hostAddresses(ranges []netip.Prefix) (own []netip.Prefix) {
	all, _ := net.InterfaceAddrs() // Without them, only a DNS proxy with native routing is refused.
	for _, one := range all {
		prefix, _ := netip.ParsePrefix(one.String())
		address := prefix.Addr()
		if address.Is4() && address.IsGlobalUnicast() && !slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(address) }) {
			own = append(own, netip.PrefixFrom(address, address.BitLen()))
		}
	}
	slices.SortFunc(own, netip.Prefix.Compare)
	return slices.Compact(own)
}

// listen serves UDP and TCP until ctx ends, and tries again for as long as the address is taken.
func (s *Services) listen(ctx context.Context, flag string, address netip.AddrPort, handler dns.Handler, listening func()) {
	defer s.setProblems(flag)
	for {
		err := serveDNS(ctx, address, handler, func() { s.setProblems(flag); listening() })
		if ctx.Err() != nil {
			return
		}
		s.setProblems(flag, service.Problem{
			Kind: service.ProblemNode, Subject: "its resolver", Cause: "it cannot listen: " + err.Error(),
			Remedy: "run netreap as root on the node's own network, and keep other name servers off that address, or change " + flag,
		})
		if s.decided.Set(struct{}{}); !pause.For(ctx, retryInterval) {
			return
		}
	}
}

func serveDNS(ctx context.Context, address netip.AddrPort, handler dns.Handler, listening func()) error {
	packets, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(address))
	if err != nil {
		return err
	}
	defer func() { _ = packets.Close() }()
	streams, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
	if err != nil {
		return err
	}
	defer func() { _ = streams.Close() }()
	ended := make(chan error, 2)
	// A plain PacketConn spares the library the control messages that only a wildcard address needs.
	for _, server := range []*dns.Server{
		{PacketConn: struct{ net.PacketConn }{packets}, Handler: handler, UDPSize: dns.DefaultMsgSize},
		{Listener: netutil.LimitListener(streams, mostConnections), Handler: handler},
	} {
		go func() { ended <- server.ActivateAndServe() }()
	}
	listening()
	select {
	case err = <-ended:
		return errors.Join(errors.New("it has stopped"), err)
	case <-ctx.Done():
		return nil
	}
}

func (s *Services) setFleet(node string, own service.Resolver) (changed <-chan struct{}) {
	others, _, changed := s.others.Get()
	s.fleet.Store(resolver.NewFleet(node, own, others))
	return changed
}

func (s *Services) followFleet(ctx context.Context, node string, own service.Resolver) {
	for {
		changed := s.setFleet(node, own)
		if _, known, _ := s.others.Get(); known {
			now := s.fleet.Load().Standbys()
			if before, set, _ := s.standbys.Get(); !set || !slices.Equal(before, now) {
				s.standbys.Set(now)
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}
