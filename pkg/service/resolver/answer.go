package resolver

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/netreap/netreap/pkg/service"
)

const zone = service.Domain + "."

// How long an answer may be cached, in seconds. A service's address is stable, but its instances, or its absence, may change at any time.
const (
	addressTTL  = 5
	instanceTTL = 1
)

var errNoWay = errors.New("the service's address does not work on the asker's node, and no instance can stand in for it")

// subject is what a name in the zone stands for.
type subject struct {
	service service.Name
	// instance is set for the target of an SRV record. onlySRV marks a name that begins with underscores.
	instance netip.Addr
	onlySRV  bool
}

// parse takes the labels in front of the zone:
//
//	NAME.NAMESPACE
//	ADDRESS.NAME.NAMESPACE      with hyphens in the address
//	_NAME._PROTOCOL.NAMESPACE
//	_ANY._PROTOCOL.NAME.NAMESPACE
func parse(labels []string) (s subject, ok bool) {
	last := len(labels) - 1
	s.service = service.Name{Namespace: labels[last], Service: labels[last-1]}
	if s.onlySRV = last >= 2 && strings.HasPrefix(labels[0], "_") && (labels[1] == "_tcp" || labels[1] == "_udp"); s.onlySRV && last == 2 {
		s.service.Service = labels[0][1:]
	} else if last == 2 {
		if s.instance, _ = netip.ParseAddr(strings.ReplaceAll(labels[0], "-", ".")); !s.instance.IsValid() {
			s.instance, _ = netip.ParseAddr(strings.ReplaceAll(labels[0], "-", ":"))
		}
	}
	return s, last == 1 || s.instance.IsValid() || s.onlySRV && last <= 3
}

func (r *Resolver) answer(ctx context.Context, query *dns.Msg, name string, who asker) (*dns.Msg, Outcome) {
	reply, question := new(dns.Msg).SetReply(query), query.Question[0]
	reply.Authoritative, reply.RecursionAvailable = true, true
	var err error
	// The zone and a namespace get an empty answer, since NXDOMAIN would also deny every name below them.
	if labels := dns.SplitDomainName(strings.TrimSuffix(name, zone)); len(labels) >= 2 {
		if s, ok := parse(labels); ok {
			err = r.fill(ctx, reply, question, s, who)
		} else {
			err = ErrNoService
		}
	}
	outcome := Answered
	if errors.Is(err, ErrNoService) {
		reply.Rcode, outcome = dns.RcodeNameError, Unknown
	} else if err != nil {
		return failure(query, dns.RcodeServerFailure), Failed
	}
	if len(reply.Answer) == 0 {
		reply.Ns = []dns.RR{&dns.SOA{
			Hdr: header(zone, dns.TypeSOA, instanceTTL), Ns: zone, Mbox: "hostmaster." + zone, Serial: 1, Refresh: 3600, Retry: 600, Expire: 86400, Minttl: instanceTTL,
		}}
	}
	return reply, outcome
}

func (r *Resolver) fill(ctx context.Context, reply *dns.Msg, question dns.Question, s subject, who asker) error {
	isAddress := !s.onlySRV && (question.Qtype == dns.TypeA || question.Qtype == dns.TypeAAAA)
	ofWorkload := !who.onHost && !s.instance.IsValid()
	// A workload gets no AAAA record: a service's address is IPv4, and an instance's IPv6 address would bypass it.
	if !isAddress && (question.Qtype != dns.TypeSRV || s.instance.IsValid()) || ofWorkload && question.Qtype == dns.TypeAAAA {
		return r.Catalogue.Exists(ctx, s.service)
	}
	var found service.Service
	var err error
	if isAddress && ofWorkload && who.node == "" {
		found, err = r.Catalogue.Use(ctx, s.service, who.user)
	} else {
		found, err = r.Catalogue.Find(ctx, s.service)
	}
	switch {
	case err != nil:
		return err
	case s.instance.IsValid():
		at := slices.IndexFunc(found.Instances, func(i service.Instance) bool { return i.Address == s.instance })
		if at < 0 {
			return ErrNoService
		}
		reply.Answer = addressesOf(question.Name, question.Qtype, found.Instances[at:at+1])
	case !isAddress:
		reply.Answer, reply.Extra = srvRecords(question.Name, found)
	case ofWorkload && len(found.Ports) > 0 && (who.node == "" || r.Catalogue.WorksOn(ctx, who.node, s.service)):
		reply.Answer = []dns.RR{&dns.A{Hdr: header(question.Name, dns.TypeA, addressTTL), A: found.Address.AsSlice()}}
	default:
		// The service's address is of no use to this asker. An instance that listens on the service's port does as well.
		direct := slices.DeleteFunc(shuffled(found.Healthy()), func(i service.Instance) bool { return i.FrontPort() != i.Port })
		if reply.Answer = addressesOf(question.Name, question.Qtype, direct); who.node != "" && len(direct) == 0 {
			return errNoWay
		}
	}
	return nil
}

func header(name string, kind uint16, ttl uint32) dns.RR_Header {
	return dns.RR_Header{Name: name, Rrtype: kind, Class: dns.ClassINET, Ttl: ttl}
}

func shuffled(instances []service.Instance) []service.Instance {
	rand.Shuffle(len(instances), func(a, b int) { instances[a], instances[b] = instances[b], instances[a] })
	return instances
}

// addressesOf gives the instances' records of one kind, A or AAAA, each once.
func addressesOf(name string, kind uint16, instances []service.Instance) (records []dns.RR) {
	seen := map[netip.Addr]bool{}
	for _, i := range instances {
		for _, address := range []netip.Addr{i.Address, i.Address6} {
			switch {
			case seen[address]:
			case kind == dns.TypeA && address.Is4():
				records = append(records, &dns.A{Hdr: header(name, kind, instanceTTL), A: address.AsSlice()})
			case kind == dns.TypeAAAA && address.Is6():
				records = append(records, &dns.AAAA{Hdr: header(name, kind, instanceTTL), AAAA: address.AsSlice()})
			}
			seen[address] = true
		}
	}
	return records
}

var toHyphens = strings.NewReplacer(".", "-", ":", "-")

func srvRecords(name string, s service.Service) (answer, extra []dns.RR) {
	seen := map[netip.Addr]bool{}
	for _, i := range shuffled(s.Healthy()) {
		if i.Port == 0 {
			continue
		}
		target := toHyphens.Replace(i.Address.StringExpanded()) + "." + s.String() + "."
		answer = append(answer, &dns.SRV{Hdr: header(name, dns.TypeSRV, instanceTTL), Priority: 1, Weight: 1, Port: i.Port, Target: target})
		// A proxy that got both of an instance's addresses might count it twice.
		if kind := dns.TypeA; !seen[i.Address] {
			if i.Address.Is6() {
				kind = dns.TypeAAAA
			}
			extra = append(extra, addressesOf(target, kind, []service.Instance{i})...)
		}
		seen[i.Address] = true
	}
	return answer, extra
}
