//go:build linux

package lab

import (
	"bufio"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/netreap/netreap/pkg/grant"
)

// Ask sends one DNS query from the namespace, over "udp" or "tcp".
func (ns Netns) Ask(network, server, name string, kind uint16) (reply *dns.Msg, err error) {
	err = ns.Do(func() (err error) {
		reply, _, err = (&dns.Client{Net: network, Timeout: 2 * time.Second}).Exchange(new(dns.Msg).SetQuestion(dns.Fqdn(name), kind), server)
		return err
	})
	return reply, err
}

// LookUp finds a full name's address with the name servers, time-out and attempts that netreap-cni gives a task.
// It is for an allocation whose task does not use them itself, as under raw_exec.
func (a Alloc) LookUp(name string) (address netip.Addr, err error) {
	for range 3 {
		for _, server := range []string{grant.Resolver, grant.Standby} {
			reply, errAsk := a.Netns().Ask("udp", server+":53", name, dns.TypeA)
			if errAsk == nil && len(reply.Answer) > 0 {
				return netip.ParseAddr(dns.Field(reply.Answer[0], 1))
			}
			if errAsk == nil {
				errAsk = fmt.Errorf("%s says %s, with no address", server, dns.RcodeToString[reply.Rcode])
			}
			if err = errors.Join(err, errAsk); reply != nil && (reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError) {
				return address, fmt.Errorf("looking up %s: %w", name, err)
			}
		}
	}
	return address, fmt.Errorf("looking up %s: %w", name, err)
}

// File is where this process finds a file in the directory that the allocation's tasks share.
func (a Alloc) File(name string) string {
	return filepath.Join(a.Node.Dir, "var-lib", "nomad", "alloc", a.ID, "alloc", name)
}

// Call is one connection of a workload that runs with CALL or TALK.
type Call struct {
	Began time.Time
	Took  time.Duration
	// Who is the ID of the allocation that answered or, with TALK, the target. If the call failed, Failure says why instead.
	Who, Failure string
}

// Calls lists the allocation's calls that began after since, and have ended.
func (a Alloc) Calls(since time.Time) (calls []Call, err error) {
	file, err := os.Open(a.File("calls"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	for lines := bufio.NewReader(file); ; {
		line, err := lines.ReadString('\n')
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 4)
		if err != nil || len(fields) < 4 {
			return calls, nil
		}
		began, errBegan := strconv.ParseInt(fields[0], 10, 64)
		took, errTook := strconv.ParseInt(fields[1], 10, 64)
		if err := errors.Join(errBegan, errTook); err != nil {
			return nil, err
		}
		call := Call{Began: time.Unix(0, began), Took: time.Duration(took), Who: fields[3]}
		if fields[2] != "ok" {
			call.Who, call.Failure = "", fields[3]
		}
		if call.Began.After(since) {
			calls = append(calls, call)
		}
	}
}

// AgentStartGap bounds the one moment in which calls by name may fail as an agent starts.
const AgentStartGap = 250 * time.Millisecond

// AwaitedServices says whether the node's agent was, at that time, loading its services for the first time since a start.
// It may clear them just before, so a call by name can fail then: see docs/faults.md.
func (n *Node) AwaitedServices(at time.Time) bool { return awaitedServices(n.Agent.Log(), at) }

// startToServices matches an agent's log from a start to the first reading of its file of services, whose time it captures.
var startToServices = regexp.MustCompile(`(?s)msg="Daemon initialization completed".*?time=(\S+) level=info msg="Synchronized from local state"`)

func awaitedServices(log string, at time.Time) bool {
	return slices.ContainsFunc(startToServices.FindAllStringSubmatch(log, -1), func(found []string) bool {
		read, err := time.Parse(time.RFC3339Nano, found[1])
		return err == nil && at.Sub(read).Abs() <= AgentStartGap
	})
}
