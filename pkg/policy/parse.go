package policy

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	namespacedKind  = "CiliumNetworkPolicy"
	clusterwideKind = "CiliumClusterwideNetworkPolicy"
)

// Parsed is a policy that is valid on some agent; Rules.Check tells on which.
type Parsed struct {
	Rules    Rules
	Warnings []string
}

// Parse reads a policy in JSON or YAML: rules, lists of rules and Cilium
// manifests, in any number of documents. It refuses whatever it would otherwise
// have to ignore. Its errors wrap an *Error.
func Parse(data []byte) (Parsed, error) { return parse(data, decoder{}) }

// Reading is how a new file is read, as opposed to a value that is stored already.
type Reading struct {
	// Scope is the namespace to which the caller is going to confine the rules, if any.
	Scope string
	// Subjectless lets a rule leave its endpointSelector out.
	Subjectless bool
}

// Parse is like the function Parse, but also refuses the rules that would not do what they say.
func (r Reading) Parse(data []byte) (Parsed, error) {
	return parse(data, decoder{Reading: &r, scope: r.Scope})
}

// Documents reads text as Parse does, for other files than policies. Aliases are expanded.
func Documents(data []byte) ([]*yaml.Node, error) {
	text, err := decodeText(data)
	if err != nil {
		return nil, err
	}
	return documents(text)
}

func parse(data []byte, d decoder) (Parsed, error) {
	docs, err := Documents(data)
	if err != nil {
		return Parsed{}, err
	}
	if len(docs) == 0 {
		return Parsed{}, &Error{Cause: `it is empty; write [] to say "no rules"`}
	}
	d.path = make([]step, 0, 16)
	rules := Rules{}
	for _, doc := range docs {
		var more Rules
		switch doc.Kind {
		case yaml.SequenceNode:
			more, err = d.each(doc, d.item)
		case yaml.MappingNode:
			more, err = d.item(doc)
		default:
			err = d.fail(doc, "it is neither JSON nor YAML rules: expected a rule, a list of rules or a manifest")
		}
		if err != nil {
			return Parsed{}, err
		}
		rules = append(rules, more...)
	}
	return Parsed{rules, d.allWarnings()}, nil
}

// each reads every item of a list.
func (d *decoder) each(list *yaml.Node, read func(*yaml.Node) (Rules, error)) (Rules, error) {
	if list.Kind != yaml.SequenceNode {
		return nil, d.mismatch(list, "a list")
	}
	rules := make(Rules, 0, len(list.Content))
	for i, node := range list.Content {
		d.enter(step{index: i})
		more, err := read(node)
		if err != nil {
			return nil, err
		}
		d.leave()
		rules = append(rules, more...)
	}
	return rules, nil
}

// item reads a rule or a manifest.
func (d *decoder) item(node *yaml.Node) (Rules, error) {
	if child(node, "kind") != nil || child(node, "apiVersion") != nil {
		return d.manifest(node)
	}
	return d.rule(node)
}

func (d *decoder) rule(node *yaml.Node) (Rules, error) {
	if isNull(node) {
		return nil, d.fail(node, "the rule is null")
	}
	var rule Rule
	if err := d.decode(node, reflect.ValueOf(&rule).Elem()); err != nil {
		return nil, err
	}
	if d.legacy {
		rule = d.asEnforced(node, rule)
	}
	if d.Reading != nil && d.Subjectless && rule.EndpointSelector == nil && rule.NodeSelector == nil {
		rule.EndpointSelector = &Selector{}
	}
	if err := rule.validate(); err != nil {
		return nil, d.locate(node, rule, err)
	}
	d.adviseOnRule(node, &rule)
	return Rules{rule.withServicesSelected()}, nil
}

// locate finds the entry that makes a rule invalid, which Cilium's validation does not name.
func (d *decoder) locate(node *yaml.Node, rule Rule, err error) error {
	if subject := rule.validateEntry(section{}, Entry{}); subject != nil {
		return d.fail(node, "%v", subject)
	}
	for _, s := range rule.sections() {
		for i, entry := range *s.entries {
			if err := rule.validateEntry(s, entry); err != nil {
				d.enter(step{name: s.name})
				d.enter(step{index: i})
				if list := child(node, s.name); list != nil && i < len(list.Content) {
					node = list.Content[i]
				}
				return d.fail(node, "%v", err)
			}
		}
	}
	return d.fail(node, "%v", err)
}

// child is the value of a mapping's field, or nil.
func child(node *yaml.Node, name string) *yaml.Node {
	for i := 0; node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
		if node.Content[i].Value == name {
			return node.Content[i+1]
		}
	}
	return nil
}

// object is a manifest, or a List of them. Fields that hold nodes are read later or not at all.
type object struct {
	APIVersion  string     `json:"apiVersion"`
	Kind        string     `json:"kind"`
	Metadata    metadata   `json:"metadata"`
	Spec        *yaml.Node `json:"spec"`
	Specs       *yaml.Node `json:"specs"`
	Items       *yaml.Node `json:"items"`
	Description *yaml.Node `json:"description"`
	Status      *yaml.Node `json:"status"`
}

type metadata struct {
	Namespace         string     `json:"namespace"`
	Name              *yaml.Node `json:"name"`
	Description       *yaml.Node `json:"description"`
	GenerateName      *yaml.Node `json:"generateName"`
	Labels            *yaml.Node `json:"labels"`
	Annotations       *yaml.Node `json:"annotations"`
	UID               *yaml.Node `json:"uid"`
	ResourceVersion   *yaml.Node `json:"resourceVersion"`
	Generation        *yaml.Node `json:"generation"`
	CreationTimestamp *yaml.Node `json:"creationTimestamp"`
	SelfLink          *yaml.Node `json:"selfLink"`
	OwnerReferences   *yaml.Node `json:"ownerReferences"`
	Finalizers        *yaml.Node `json:"finalizers"`
	ManagedFields     *yaml.Node `json:"managedFields"`
}

func (d *decoder) manifest(node *yaml.Node) (Rules, error) {
	kind := child(node, "kind")
	if kind == nil {
		return nil, d.fail(node, "the manifest has no kind: use %s or %s", namespacedKind, clusterwideKind)
	}
	if !slices.Contains([]string{namespacedKind, clusterwideKind, "List"}, kind.Value) {
		return nil, d.fail(kind, "kind %q is not supported: use %s or %s", kind.Value, namespacedKind, clusterwideKind)
	}
	var m object
	if err := d.decode(node, reflect.ValueOf(&m).Elem()); err != nil {
		return nil, err
	}
	list, hasRules := m.Kind == "List", m.Spec != nil || m.Specs != nil
	switch {
	case list != (m.Items != nil) || list == hasRules:
		return nil, d.fail(node, "a manifest needs spec or specs, and a List needs items; neither takes the other's")
	case list:
		d.enter(step{name: "items"})
		defer d.leave()
		return d.each(m.Items, d.manifest)
	case m.APIVersion != "" && !strings.HasPrefix(m.APIVersion, "cilium.io/"):
		return nil, d.fail(node, "apiVersion %q is not supported: use cilium.io/v2", m.APIVersion)
	}
	namespace := m.Metadata.Namespace
	switch {
	case namespace != "" && m.Kind == clusterwideKind:
		d.warn(node, "although it is a %s, it governs only the Nomad namespace %q: remove metadata.namespace, or use %s", clusterwideKind, namespace, namespacedKind)
	case namespace == "" && d.Reading != nil && d.Subjectless:
	case namespace == "" && m.Kind == namespacedKind:
		namespace = "default"
		d.warn(node, `the %s names no namespace, so it governs only the Nomad namespace "default"`, namespacedKind)
	}
	outer := d.scope
	defer func() { d.scope = outer }()
	if outer != "" && namespace != "" && namespace != outer {
		d.warn(node, "it selects nothing, since it is for the namespace %q and is confined to %q: name that in metadata.namespace", namespace, outer)
	}
	d.scope = cmp.Or(namespace, outer)
	return d.specs(&m, namespace)
}

func (d *decoder) specs(m *object, namespace string) (rules Rules, err error) {
	read := func(node *yaml.Node) (Rules, error) {
		rules, err := d.rule(node)
		if err != nil || namespace == "" {
			return rules, err
		}
		if rules[0].NodeSelector != nil {
			return nil, d.fail(node, "nodeSelector is not allowed in a namespace: use a %s that names none", clusterwideKind)
		}
		if rules, err = rules.Scope(namespace); err != nil {
			return nil, d.fail(node, "%v", err)
		}
		return rules, nil
	}
	if m.Spec != nil {
		d.enter(step{name: "spec"})
		if rules, err = read(m.Spec); err != nil {
			return nil, err
		}
		d.leave()
	}
	if m.Specs == nil {
		return rules, nil
	}
	d.enter(step{name: "specs"})
	defer d.leave()
	more, err := d.each(m.Specs, read)
	return append(rules, more...), err
}
