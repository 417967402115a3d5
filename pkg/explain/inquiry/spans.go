package inquiry

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/netreap/netreap/pkg/explain/ways"
	"github.com/netreap/netreap/pkg/policy/expect"
)

// span is a port of a test, or a range of ports if last is set.
type span struct {
	question
	last uint16
	line int
	// protocols is set for a span that covers several protocols.
	protocols []string
}

// parseSpans reads a test's ports. A test with none means any: every TCP and UDP port and, if it expects a denial, also SCTP and a ping.
func parseSpans(t expect.Test) (spans []span, err error) {
	words := t.Ports
	if len(words) == 0 {
		words = []expect.Word{{Line: t.Line, Text: anyPort}}
	}
	for _, word := range words {
		s := span{line: word.Line}
		text, protocol, _ := strings.Cut(word.Text, "/")
		if text == anyPort && protocol == "" {
			if s.protocols = []string{"tcp", "udp"}; !t.Allowed {
				s.protocols = append(s.protocols, "sctp", "icmp")
			}
		}
		if text == anyPort {
			text = "1-65535"
		}
		first, rest, _ := strings.Cut(text, "-")
		if last, err := strconv.ParseUint(rest, 10, 16); err == nil && last > 0 && strings.Trim(first, "0123456789") == "" {
			text, s.last = first, uint16(last)
		}
		if s.question, err = parsePort(text + "/" + protocol); err != nil || s.last != 0 && (s.last < s.port || echoes[s.protocol] != 0) {
			return nil, fmt.Errorf("line %d: port %q: give 1 to 65535, FIRST-LAST, a port's label or any, with /tcp, /udp or /sctp; or icmp", word.Line, word.Text)
		}
		s.via = ways.Via(t.Via)
		spans = append(spans, s)
	}
	return spans, nil
}

// questions has one port of each run in the span on which the two may fare differently.
func (s span) questions(site *ways.Site, from, to Party) (all []question) {
	if s.last == 0 {
		return []question{s.question}
	}
	if s.protocols == nil {
		s.protocols = []string{s.protocol}
	}
	edges := site.Edges(from.end, to.end)
	for _, protocol := range s.protocols {
		if echo := echoes[protocol]; echo != 0 {
			all = append(all, question{port: echo, protocol: protocol, via: s.via})
			continue
		}
		all = append(all, question{port: s.port, protocol: protocol, via: s.via})
		for _, port := range edges {
			if port > s.port && port <= s.last {
				all = append(all, question{port: port, protocol: protocol, via: s.via})
			}
		}
	}
	return all
}
