package policy

import (
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/cilium/pkg/labels"
	"github.com/cilium/cilium/pkg/policy/api"
	"go.yaml.in/yaml/v3"

	"k8s.io/apimachinery/pkg/util/intstr"
)

// vacant handles a field that is null or an empty list. That is often a slip of
// indentation, and it matters where no items mean "everything" or "nothing".
func (d *decoder) vacant(p pair, owner reflect.Type, name string) error {
	null := isNull(p.value)
	if !null && (p.value.Kind != yaml.SequenceNode || len(p.value.Content) > 0) {
		return nil
	}
	inEntry := owner == reflect.TypeFor[Entry]()
	ports := inEntry && (name == "toPorts" || name == "icmps")
	peers := inEntry && !ports && name != "authentication" && !strings.HasSuffix(name, "Requires")
	terms := null && owner == reflect.TypeFor[Selector]()
	switch {
	case d.legacy && (ports || peers || terms):
		d.ignore(p.key, "ignored: it is empty")
	case peers:
		return d.fail(p.key, "the list of peers is empty, which means everyone to some agents and no one to others: name a peer, or remove the field")
	case null && !d.legacy && (ports || owner == reflect.TypeFor[Port]()):
		return d.fail(p.key, "it has no value: give one, or remove the field")
	case terms:
		return d.fail(p.key, "it is null: indent the terms under it, or write {} as the selector to select everything")
	case ports, owner == reflect.TypeFor[L7Rules](), owner == reflect.TypeFor[PortRule]() && name == "rules":
		d.warn(p.key, "it is empty, so it restricts nothing")
	case owner == reflect.TypeFor[PortRule]() && name == "ports", owner == reflect.TypeFor[ICMPRule]():
		d.warn(p.key, "it is empty, so it matches no traffic")
	case null && owner == reflect.TypeFor[Rule]() && (strings.HasPrefix(name, "ingress") || strings.HasPrefix(name, "egress")):
		d.warn(p.key, "it has no value, so it does nothing")
	}
	return nil
}

func (d *decoder) selector(node *yaml.Node, s *Selector) error {
	*s = Selector{}
	if isNull(node) {
		if !d.legacy {
			return d.fail(node, "the selector is null: indent its terms under it, or write {} to select everything")
		}
		d.ignore(node, "the null selector selects everything")
		return nil
	}
	before := d.ignored
	if err := d.object(node, reflect.ValueOf(s).Elem()); err != nil {
		return err
	}
	if err := s.validateOwnKeys(); err != nil {
		return d.fail(node, "%v", err)
	}
	if err := s.validateSpelling(); err != nil && !d.legacy {
		return d.fail(node, "%v", err)
	}
	if d.ignored > before && s.empty() {
		d.warn(node, "wider than it looks: the selector selects everything")
	}
	d.adviseOnSelector(node, *s)
	return nil
}

// place says where in its rule the current selector is. known is false for one that
// picks neither subjects nor peers, such as a requirement.
func (d *decoder) place() (at place, known bool) {
	for _, s := range slices.Backward(d.path) {
		switch s.name {
		case "":
		case "endpointSelector":
			return asSubject, true
		case "nodeSelector":
			return asNode, true
		case "fromNodes", "toNodes":
			return asPeerNode, true
		default:
			return asPeer, strings.HasSuffix(s.name, "Endpoints")
		}
	}
	return asPeer, false
}

func (d *decoder) adviseOnSelector(node *yaml.Node, s Selector) {
	at, known := d.place()
	for _, term := range s.Terms() {
		if why := deadTerm(term, at); why != "" && term.positive() {
			d.warn(node, "%s", why)
		} else if why != "" {
			d.warn(node, "the term %s excludes nothing: %s", term.Operator, why)
		}
	}
	if at == asSubject && d.scope != "" {
		s = s.within(d.scope)
	}
	if key, never := s.contradiction(); never && key == NamespaceKey && at == asSubject && d.scope != "" {
		d.warn(node, "it selects nothing, since the policy is confined to the namespace %q", d.scope)
	} else if never {
		d.warn(node, "it selects nothing, since its terms for %q cannot all hold", key)
	}
	if known && at == asPeer && s.takesWorld(d.scope) {
		d.warn(node, "a peer selector that demands no label also takes in the nodes and the whole internet: for any workload add %s, and for everyone use the entity all", AnyWorkload)
	}
}

func (d *decoder) entry(node *yaml.Node, e *Entry) error {
	before := d.ignored
	if err := d.byKind(node, reflect.ValueOf(e).Elem()); err != nil {
		return err
	}
	if d.ignored > before {
		d.explainIgnored(node, e)
	}
	if slices.Contains(e.FromEntities, "cluster") || slices.Contains(e.ToEntities, "cluster") {
		d.warn(node, "entity cluster holds nodes and Cilium's own endpoints, but no Nomad workload; select those by %s", NamespaceKey)
	}
	return nil
}

// label reads an object, or the text "source:key=value".
func (d *decoder) label(node *yaml.Node, l *Label) error {
	*l = Label{}
	if d.isText(node) && !isNull(node) {
		parsed := labels.ParseLabel(node.Value)
		*l = Label{parsed.Key, parsed.Value, parsed.Source}
	} else if err := d.object(node, reflect.ValueOf(l).Elem()); err != nil {
		return err
	}
	if l.Key == "" {
		return d.fail(node, "the label needs a key")
	}
	return nil
}

// icmpField reads a type's number or name.
func (d *decoder) icmpField(node *yaml.Node, f *ICMPField) error {
	var written struct {
		Family string     `json:"family"`
		Type   *yaml.Node `json:"type"`
	}
	if err := d.byKind(node, reflect.ValueOf(&written).Elem()); err != nil {
		return err
	}
	*f = ICMPField{Family: written.Family}
	if written.Type == nil {
		if d.legacy {
			return nil
		}
		return d.fail(node, "the ICMP field needs a type")
	}
	number, err := strconv.ParseUint(icmpNumber(written.Family, written.Type.Value), 10, 8)
	if err != nil {
		return d.mismatch(written.Type, "an ICMP type from 0 to 255, or a name such as EchoRequest")
	}
	if f.Type = uint8(number); f.Type == 0 {
		d.warn(node, "Cilium reads the ICMP type 0 as every type; replies to what is allowed need no rule")
	}
	return nil
}

// icmpNumber looks a type's name up in Cilium's tables. Other text is returned as it is.
func icmpNumber(family, name string) string {
	return api.ICMPField{Family: family, Type: new(intstr.FromString(name))}.PortProtocol().Port
}

func (d *decoder) adviseOnRule(node *yaml.Node, r *Rule) {
	on := func(flag *bool) bool { return flag != nil && *flag }
	switch {
	case !r.hasIngress() && !r.hasEgress():
		d.warn(node, "the rule has no ingress or egress entry, so it does nothing; write ingress: [{}] to deny by default")
	case r.NodeSelector != nil && len(Rules{*r}.NodeKeys()) == 0 && !r.NodeSelector.Matches(LabelHost):
		d.warn(node, "it selects no node, since every node has the label %s and no other reserved one", LabelHost)
	case on(r.EnableDefaultDeny.Ingress) && !r.hasIngress(), on(r.EnableDefaultDeny.Egress) && !r.hasEgress():
		d.warn(node, "enableDefaultDeny does nothing for a direction with no entries; give it the entry {}")
	}
}
