package inquiry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/netreap/netreap/pkg/explain/ways"
	"github.com/netreap/netreap/pkg/overview"
)

// question is a connection's port. If via is set, only the ways of that kind count.
type question struct {
	// port is a type for ICMP. It is 0 while only the label is known.
	port            uint16
	label, protocol string
	via             ways.Via
}

// End names one end of a connection as a user does: by Name, or by Labels.
type End struct {
	// Field is what messages call it, such as "--from". For a destination it must end in "to".
	Field, Name string
	Labels      []string
}

// Question is a connection that someone asks about.
type Question struct {
	from, to side
	question
}

// Ask checks a question, before anything is read. A service needs no port if it has just one, and via may be empty.
func Ask(from, to End, port string, via ways.Via) (Question, error) {
	asked := newQuestion(from, to)
	var err error
	if port == "" && asked.IsToService() {
		asked.protocol = "tcp"
	} else if asked.question, err = parsePort(port); err != nil {
		err = fmt.Errorf("%sport %w", strings.TrimSuffix(to.Field, "to"), err)
	}
	if err := errors.Join(err, asked.from.check(), asked.to.check()); err != nil {
		return asked, err
	}
	if asked.via = via; via != "" && via != ways.Direct && via != ways.Mapped {
		return asked, fmt.Errorf("--via %q: give direct or mapped", via)
	}
	return asked, nil
}

func newQuestion(from, to End) Question {
	q := Question{from: side{flag: from.Field, name: from.Name, labels: from.Labels}, to: side{flag: to.Field, name: to.Name, labels: to.Labels}}
	q.to.takeService(&q.from)
	return q
}

// IsToService says whether the destination is a service.
func (q Question) IsToService() bool { return q.to.service != nil }

// echoes has the ICMP type of a ping, by protocol.
var echoes = map[string]uint16{"icmp": 8, "icmpv6": 128}

func parsePort(text string) (question, error) {
	name, protocol, _ := strings.Cut(strings.ToLower(text), "/")
	if echo := echoes[name]; echo != 0 && protocol == "" {
		return question{port: echo, protocol: name}, nil
	}
	q, bits := question{protocol: cmp.Or(protocol, "tcp")}, 16
	if echoes[protocol] != 0 {
		bits = 8
	}
	number, err := strconv.ParseUint(name, 10, bits)
	switch transports := []string{"tcp", "udp", "sctp"}; {
	case bits == 16 && !slices.Contains(transports, q.protocol):
	case err == nil && number > 0:
		q.port = uint16(number)
		return q, nil
	case bits == 16 && strings.Trim(name, "0123456789-+ ") != "" && !slices.Contains(transports, name):
		q.label, _, _ = strings.Cut(text, "/")
		return q, nil
	}
	return q, fmt.Errorf("%q: give 1 to 65535 or a port's label, with /tcp, /udp or /sctp; or icmp, icmpv6, or a type from 1 to 255 before /icmp", text)
}

func (q question) String() string {
	if q.port == 0 {
		return q.label + "/" + q.protocol
	}
	return fmt.Sprintf("%d/%s", q.port, q.protocol)
}

// takes says whether a way to the destination is among those asked about.
func (q question) takes(w ways.Way, destination Party) bool {
	if destination.through != 0 && (w.Via != ways.Mapped || w.Mapping.Port != destination.through || w.ToNode != destination.Node) {
		return false
	}
	return q.via == "" || q.via == w.Via
}

// target is where a connection ends up, and on which port.
type target struct {
	Party
	question
}

// targets finds what is behind the destination. For a service it fills in the port, if none was given.
func (c *Scene) targets(ctx context.Context, to *side, q *question) (targets []target, err error) {
	if to.service != nil {
		return c.instancesOf(ctx, to, q)
	}
	parties, err := c.find(ctx, to)
	if err == nil {
		err = c.refuseServiceAddress(ctx, to)
	}
	for _, p := range parties {
		targets = append(targets, c.aim(p, *q)...)
	}
	if err == nil && len(targets) == 0 {
		err = overview.BadQuestion(fmt.Errorf("%s is not known to have a port with the label %q", parties[0].Name, q.label))
	}
	return targets, err
}

// aim has one target for each number that a label stands for, and none for a party without that label.
func (c *Scene) aim(p Party, q question) (targets []target) {
	if q.label == "" {
		p, q = c.behind(p, q)
		return []target{{p, q}}
	}
	var places []ways.Place
	for _, place := range p.end.Places {
		places = append(places, c.site.Choices(place, q.label)...)
	}
	for _, place := range places {
		port, _ := place.Inside(q.label)
		at := slices.IndexFunc(targets, func(t target) bool { return t.port == port })
		if at < 0 {
			at, targets = len(targets), append(targets, target{p, q})
			targets[at].port, targets[at].end.Places = port, nil
		}
		targets[at].end.Places = append(targets[at].end.Places, place)
	}
	return targets
}
