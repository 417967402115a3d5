package draft

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/printable"
)

// portsInAList is the most ports that Cilium takes in one list.
const portsInAList = 40

// page is YAML with comments. Every value on it is a label's value, a DNS name or an address, in double quotes.
type page struct{ bytes.Buffer }

func (p *page) line(depth int, format string, args ...any) {
	p.WriteString(strings.Repeat("  ", depth))
	fmt.Fprintf(p, format, args...)
	p.WriteByte('\n')
}

func (p *page) comments(depth int, texts ...string) {
	for _, text := range texts {
		p.line(depth, "# %s", printable.Text(text))
	}
}

func render(name string, since time.Time, stored policy.Rules, rules []rule) ([]byte, error) {
	var p page
	p.comments(0, name+": what it was seen to use since "+flow.Stamp(since)+". All else is dropped, unless another policy allows it.")
	if len(stored) > 0 {
		text, err := yaml.JSONToYAML(stored.JSON())
		if err != nil {
			return nil, err
		}
		p.comments(0, "The rules of the stored policy, which this file replaces:")
		p.Write(text)
		p.comments(0, "The new rules:")
	}
	for _, r := range rules {
		p.line(0, "- endpointSelector:")
		p.selector(2, "matchLabels:", r.selector)
		p.section("ingress", "from", r.ingress)
		p.section("egress", "to", r.egress)
	}
	return p.Bytes(), nil
}

func (p *page) selector(depth int, heading string, selector []label) {
	p.line(depth, "%s", heading)
	for _, l := range selector {
		p.line(depth+1+strings.Count(heading, "- "), "%s: %q", l.key, l.value)
	}
}

func (p *page) section(name, direction string, s section) {
	if !s.closes {
		return
	}
	p.line(1, "%s:", name)
	for _, e := range s.entries {
		p.comments(2, e.evidence...)
		p.peer(direction, e.peer)
		p.ports(e)
	}
	if len(s.entries) == 0 {
		p.comments(2, "It needs no allow of its own. This empty entry closes the direction.")
		p.line(2, "- {}")
	}
	p.comments(2, s.leftOut...)
}

func (p *page) peer(direction string, to peer) {
	switch {
	case to.selector != nil:
		p.line(2, "- %sEndpoints:", direction)
		p.selector(4, "- matchLabels:", to.selector)
	case to.entities != nil:
		p.line(2, "- %sEntities: [%s]", direction, strings.Join(to.entities, ", "))
	case to.name != "":
		p.line(2, "- toFQDNs:")
		p.line(4, "- matchName: %q", to.name)
	default:
		p.line(2, "- %sCIDR:", direction)
		for _, address := range to.addresses {
			p.line(4, "- %q", netip.PrefixFrom(address, address.BitLen()))
		}
	}
}

func (p *page) ports(e *entry) {
	if e.icmp {
		p.line(3, "icmps:")
		p.line(4, "- fields:")
		for _, one := range e.ports {
			p.line(6, "- {family: %s, type: %d}", map[flow.Protocol]string{flow.ICMP: "IPv4", flow.ICMPv6: "IPv6"}[one.protocol], one.first)
		}
		return
	}
	p.line(3, "toPorts:")
	for list := range slices.Chunk(e.ports, portsInAList) {
		p.line(4, "- ports:")
		for _, one := range list {
			if one.first == one.last {
				p.line(6, `- {port: "%d", protocol: %s}`, one.first, one.protocol)
			} else {
				p.line(6, `- {port: "%d", endPort: %d, protocol: %s}`, one.first, one.last, one.protocol)
			}
		}
		if e.lookups {
			p.line(5, "rules:")
			p.line(6, `dns: [{matchPattern: "*"}] # toFQDNs learns addresses from the look-ups that such a rule sees`)
		}
	}
}
