package inquiry

import (
	"fmt"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/explain/ways"
	"github.com/netreap/netreap/pkg/overview"
)

// Line is one line of a connection's reasons.
type Line struct {
	// Depth is 0, or 1 under a line that names a way.
	Depth int    `json:"depth"`
	Text  string `json:"text"`
	// By is the entry that the line names, and ClosedBy are the policies, if any.
	By       *explain.Origin `json:"by,omitempty"`
	ClosedBy []string        `json:"closedBy,omitempty"`
}

// Word is "allowed" or "denied".
func Word(allowed bool) string {
	if allowed {
		return "allowed"
	}
	return "denied"
}

// Word is "allowed", "denied" or "no answer".
func (c Connection) Word() string {
	if c.Unsettled {
		return "no answer"
	}
	return Word(c.Allowed)
}

// Reasons says what decides the connection at each end, on each way that fares differently.
// Whatever comes from users passes through quote.
func (c Connection) Reasons(quote func(string) string) (lines []Line) {
	if len(c.Ways) == 1 && c.Ways[0].Via == ways.Direct {
		return reasonsOf(c.Ways[0], 0, quote)
	}
	for i, way := range c.Ways {
		if !slices.ContainsFunc(c.Ways[:i], way.Resembles) {
			word := Connection{Allowed: way.Allowed, Unsettled: way.Unknown != ""}.Word()
			lines = append(append(lines, Line{Text: word + " " + quote(describeWay(way, c.Ways))}), reasonsOf(way, 1, quote)...)
		}
	}
	return lines
}

func describeWay(way ways.Way, all []ways.Way) string {
	var text strings.Builder
	alike := len(slices.DeleteFunc(slices.Clone(all), func(other ways.Way) bool { return !way.Resembles(other) }))
	if way.Via == ways.Direct {
		text.WriteString("directly")
		if len(slices.DeleteFunc(slices.Clone(all), func(other ways.Way) bool { return other.Via != ways.Direct })) == 1 {
			return text.String()
		}
	} else {
		fmt.Fprintf(&text, "through the mapped port %q", way.Mapping.Label)
		if way.Mapping.Address.IsValid() {
			fmt.Fprintf(&text, " (%s)", way.Target())
		} else if way.Supposed {
			fmt.Fprintf(&text, " (if Nomad chooses %d)", way.Mapping.Port)
		} else {
			fmt.Fprintf(&text, " (%d)", way.Mapping.Port)
		}
	}
	switch {
	case way.FromNode == way.ToNode:
		text.WriteString(" within " + way.ToNode)
	case way.FromNode == "":
		text.WriteString(" on " + way.ToNode)
	case way.ToNode == "":
		text.WriteString(" from " + way.FromNode)
	default:
		fmt.Fprintf(&text, " from %s to %s", way.FromNode, way.ToNode)
	}
	if alike > 1 {
		fmt.Fprintf(&text, ", and %d more like it", alike-1)
	}
	if way.Via == ways.Mapped && len(way.Mapping.Services) > 0 {
		fmt.Fprintf(&text, "; advertised by %s", strings.Join(way.Mapping.Services, ", "))
	}
	return text.String()
}

func reasonsOf(way ways.Way, depth int, quote func(string) string) (lines []Line) {
	if way.Unknown != "" {
		return []Line{{Depth: depth, Text: quote(way.Unknown)}}
	}
	for _, end := range []struct {
		name, who, sees string
		explain.Decision
	}{{"egress:  ", "source", way.SourceSees, way.Egress}, {"ingress: ", "destination", way.DestinationSees, way.Ingress}} {
		peer, verdict := "", end.name+Word(end.Allowed)
		if end.sees == "host" || end.sees == "remote-node" {
			peer = "; to the " + end.who + ", the peer is " + end.sees
		}
		switch {
		case end.Setting != "":
			lines = append(lines, Line{Depth: depth, Text: verdict + " by " + quote(end.Setting) + peer})
		case end.Default() && end.Allowed:
			lines = append(lines, Line{Depth: depth, Text: verdict + ", since no policy restricts the " + end.who})
		case end.Default():
			lines = append(lines, Line{Depth: depth, Text: verdict + " by default: no rule that selects the " + end.who + " allows it" + peer})
			if len(end.ClosedBy) > 0 {
				lines = append(lines, Line{Depth: depth, Text: "         it is closed by " + quote(overview.Some(end.ClosedBy)), ClosedBy: end.ClosedBy})
			}
		}
		for _, origin := range end.By {
			note := ""
			if origin.Proxied {
				note = ", whose DNS, HTTP or TLS rules may refuse single requests"
			}
			lines = append(lines, Line{Depth: depth, Text: verdict + " by " + quote(origin.String()) + note + peer, By: &origin})
		}
	}
	return lines
}
