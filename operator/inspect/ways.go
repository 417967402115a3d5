package inspect

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/settings"
	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/explain/ways"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/report"
)

// settingsFlags adds the flags that describe the nodes where there is no cluster to ask, and returns their reader.
func settingsFlags(cmd *cobra.Command) func(offline bool) (report.Settings, error) {
	var s report.Settings
	flags := cmd.Flags()
	mode := flags.String("enable-policy", "default", "with -f, as on the agent: default, always or never")
	localhost := flags.String("allow-localhost", "auto", "with -f, as on the agent: auto, always or policy")
	flags.BoolVar(&s.Audit, "policy-audit-mode", false, "with -f, as on the agent: nothing is dropped")
	flags.BoolVar(&s.HostFirewall, "enable-host-firewall", false, "with -f, as on the agent: nodeSelector rules work")
	flags.BoolVar(&s.DualStack, "enable-ipv6", false, "with -f, as on the agent: workloads have IPv6 too")
	flags.BoolVar(&s.AllowChecks, "allow-checks", false, "with -f, as on the operator: a node may reach the ports of the checks in --job")
	return func(offline bool) (report.Settings, error) {
		if !slices.Contains([]string{"default", report.EnforceAlways, report.EnforceNever}, *mode) {
			return s, fmt.Errorf("--enable-policy %q: give default, always or never", *mode)
		}
		if !slices.Contains([]string{"auto", "always", "policy"}, *localhost) {
			return s, fmt.Errorf("--allow-localhost %q: give auto, always or policy", *localhost)
		}
		if s.AllowLocalhost = *localhost == "always"; *mode != "default" {
			s.Enforcement = *mode
		}
		// The operator's config file may hold --allow-checks too.
		if asked := s; !offline {
			if asked.AllowChecks = s.AllowChecks && settings.Origin(flags.Lookup("allow-checks")) == "flag"; asked != (report.Settings{}) {
				return s, errors.New("the nodes report their own settings: give flags such as --enable-policy and --allow-checks only with -f")
			}
		}
		return s, nil
	}
}

func verdictWord(allowed bool) string {
	if allowed {
		return "allowed"
	}
	return "denied"
}

func writeExplanation(p *page, e explanation) {
	for _, c := range e.Connections {
		word := verdictWord(c.Allowed)
		if c.Unsettled {
			word = "no answer"
		}
		p.line("%s: %s -> %s on %s", word, c.From.Name, c.To.Name, cmp.Or(c.Port, e.Port))
		if len(c.Ways) == 1 && c.Ways[0].Via == ways.Direct {
			writeWay(p, "  ", c.Ways[0])
			continue
		}
		for i, way := range c.Ways {
			if slices.ContainsFunc(c.Ways[:i], way.Resembles) {
				continue
			}
			if word = verdictWord(way.Allowed); way.Unknown != "" {
				word = "no answer"
			}
			p.line("  %s %s", word, describeWay(way, c.Ways))
			writeWay(p, "    ", way)
		}
	}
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

func writeWay(p *page, indent string, way ways.Way) {
	if way.Unknown != "" {
		p.line(indent+"%s", way.Unknown)
		return
	}
	for _, end := range []struct {
		name, who, sees string
		explain.Decision
	}{{"egress: ", "source", way.SourceSees, way.Egress}, {"ingress:", "destination", way.DestinationSees, way.Ingress}} {
		peer, word := "", verdictWord(end.Allowed)
		if end.sees == "host" || end.sees == "remote-node" {
			peer = "; to the " + end.who + ", the peer is " + end.sees
		}
		switch {
		case end.Setting != "":
			p.line(indent+"%s %s by %s%s", end.name, word, end.Setting, peer)
		case end.Default() && end.Allowed:
			p.line(indent+"%s allowed, since no policy restricts the %s", end.name, end.who)
		case end.Default():
			p.line(indent+"%s denied by default: no rule that selects the %s allows it%s", end.name, end.who, peer)
			if len(end.ClosedBy) > 0 {
				p.line(indent+"         it is closed by %s", overview.Some(end.ClosedBy))
			}
		}
		for _, origin := range end.By {
			note := ""
			if origin.Proxied {
				note = ", whose DNS, HTTP or TLS rules may refuse single requests"
			}
			p.line(indent+"%s %s by %s%s%s", end.name, word, origin, note, peer)
		}
	}
}
