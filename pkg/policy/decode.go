package policy

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
)

const maxWarnings = 50

// decoder fills this package's types from a syntax tree, by their tags. It is
// strict, or with legacy set, as lenient as encoding/json.
type decoder struct {
	legacy bool
	// Reading is nil for a value that is already stored. scope is the namespace to which the current rule is confined, if any.
	*Reading
	scope    string
	path     []step
	section  string // of the entry being read
	ignored  int    // fields that legacy has dropped so far
	warnings []string
	unshown  int
}

// step is a field's name, or else an index in a list.
type step struct {
	name  string
	index int
}

func (d *decoder) enter(s step) { d.path = append(d.path, s) }
func (d *decoder) leave()       { d.path = d.path[:len(d.path)-1] }

func (d *decoder) fail(node *yaml.Node, format string, args ...any) error {
	var path strings.Builder
	for _, s := range d.path {
		if s.name == "" {
			path.WriteString("[" + strconv.Itoa(s.index) + "]")
		} else {
			path.WriteString("." + s.name)
		}
	}
	return &Error{node.Line, strings.TrimPrefix(path.String(), "."), fmt.Sprintf(format, args...)}
}

func (d *decoder) warn(node *yaml.Node, format string, args ...any) {
	if len(d.warnings) == maxWarnings {
		d.unshown++
		return
	}
	d.warnings = append(d.warnings, d.fail(node, format, args...).Error())
}

// refuseIfNew refuses a rule in a new file that would not do what it says. A
// stored rule only gets a warning, so that it stays in force.
func (d *decoder) refuseIfNew(node *yaml.Node, cause string) error {
	if d.Reading != nil {
		return d.fail(node, "%s", cause)
	}
	d.warn(node, "%s", cause)
	return nil
}

func (d *decoder) allWarnings() []string {
	if d.unshown > 0 {
		return append(d.warnings, fmt.Sprintf("and %d more warnings", d.unshown))
	}
	return d.warnings
}

func (d *decoder) mismatch(node *yaml.Node, want string) error {
	return d.fail(node, "expected %s, found %s", want, describe(node))
}

func describe(node *yaml.Node) string {
	switch {
	case node.Kind == yaml.MappingNode:
		return "an object"
	case node.Kind == yaml.SequenceNode:
		return "a list"
	case isNull(node):
		return "null"
	case node.Tag == tagString:
		return fmt.Sprintf("the text %.80q", node.Value)
	}
	return fmt.Sprintf("%.80s", node.Value)
}

func (d *decoder) decode(node *yaml.Node, v reflect.Value) error {
	if v.Type() == reflect.TypeFor[*yaml.Node]() {
		if !isNull(node) {
			v.Set(reflect.ValueOf(node))
		}
		return nil
	}
	if v.Kind() == reflect.Pointer && (!isNull(node) || v.Type() == reflect.TypeFor[*Selector]()) {
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		v = v.Elem()
	}
	switch target := v.Addr().Interface().(type) {
	case *Selector:
		return d.selector(node, target)
	case *Entry:
		return d.entry(node, target)
	case *Label:
		return d.label(node, target)
	case *ICMPField:
		return d.icmpField(node, target)
	}
	if err := d.byKind(node, v); err != nil || d.legacy {
		return err
	}
	if port, ok := v.Addr().Interface().(*Port); ok {
		port.Protocol = strings.ToUpper(port.Protocol)
	}
	if value, ok := v.Addr().Interface().(interface{ validate() error }); ok && v.Type() != reflect.TypeFor[Rule]() {
		if err := value.validate(); err != nil {
			return d.fail(node, "%v", err)
		}
	}
	switch value := v.Addr().Interface().(type) {
	case *Port:
		if value.rangesFromZero() {
			return d.refuseIfNew(node, rangeFromZero+": "+startAtOne)
		}
	case *Authentication:
		if value.Mode != "disabled" {
			return d.refuseIfNew(node, "authentication drops every connection that it covers, since Cilium's mutual authentication needs Kubernetes and SPIRE: remove it")
		}
	}
	return nil
}

func (d *decoder) byKind(node *yaml.Node, v reflect.Value) error {
	if isNull(node) {
		if !d.legacy && d.path[len(d.path)-1].name == "" {
			return d.fail(node, "the item is null")
		}
		if kind := v.Kind(); kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map {
			v.SetZero()
		}
		return nil
	}
	switch v.Kind() {
	case reflect.Struct:
		return d.object(node, v)
	case reflect.Slice:
		return d.list(node, v)
	case reflect.Map:
		return d.texts(node, v.Addr().Interface().(*map[string]string))
	}
	return d.scalar(node, v)
}

func (d *decoder) isText(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && (!d.legacy || node.Tag == tagString)
}

func (d *decoder) scalar(node *yaml.Node, v reflect.Value) error {
	switch v.Kind() {
	case reflect.String:
		if !d.isText(node) {
			return d.mismatch(node, "text")
		}
		v.SetString(node.Value)
	case reflect.Bool:
		if node.Kind != yaml.ScalarNode || node.Decode(v.Addr().Interface()) != nil {
			return d.mismatch(node, "true or false")
		}
	default:
		limit := uint64(65535)
		if v.Kind() == reflect.Uint8 {
			limit = 255
		}
		number, err := strconv.ParseUint(node.Value, 10, 64)
		if err != nil || number > limit {
			return d.mismatch(node, fmt.Sprintf("a number from 0 to %d", limit))
		}
		v.Set(reflect.ValueOf(number).Convert(v.Type()))
	}
	return nil
}

func (d *decoder) list(node *yaml.Node, v reflect.Value) error {
	if node.Kind != yaml.SequenceNode {
		return d.mismatch(node, "a list")
	}
	// encoding/json reads a repeated list over the items of the earlier one.
	items := reflect.MakeSlice(v.Type(), len(node.Content), len(node.Content))
	reflect.Copy(items, v)
	v.SetZero()
	for i, item := range node.Content {
		d.enter(step{index: i})
		if err := d.decode(item, items.Index(i)); err != nil {
			return err
		}
		d.leave()
	}
	if items.Len() > 0 {
		v.Set(items)
	}
	return nil
}

func (d *decoder) texts(node *yaml.Node, out *map[string]string) error {
	pairs, err := d.pairs(node)
	if err != nil {
		return err
	}
	if *out == nil {
		*out = make(map[string]string, len(pairs))
	}
	for _, p := range pairs {
		switch {
		case isNull(p.value) && (d.legacy || p.value.Value == ""):
			(*out)[p.key.Value] = ""
		case isNull(p.value) || !d.isText(p.value):
			return d.fail(p.value, "a label's value must be text, and that of %q is %s", p.key.Value, describe(p.value))
		default:
			(*out)[p.key.Value] = p.value.Value
		}
	}
	return nil
}

type pair struct{ key, value *yaml.Node }

// pairs lists a mapping's fields, followed by those that YAML's merge key brings in.
func (d *decoder) pairs(node *yaml.Node) ([]pair, error) {
	if node.Kind != yaml.MappingNode {
		return nil, d.mismatch(node, "an object")
	}
	pairs := make([]pair, 0, len(node.Content)/2)
	lines := map[string]int{}
	var merged []*yaml.Node
	for both := range slices.Chunk(node.Content, 2) {
		key, value := both[0], both[1]
		first, repeated := lines[key.Value]
		lines[key.Value] = key.Line
		switch {
		case key.Kind != yaml.ScalarNode:
			return nil, d.mismatch(key, "a field's name")
		case repeated && !d.legacy:
			return nil, d.fail(key, "%q appears twice, first on line %d", key.Value, first)
		case repeated:
			d.ignore(key, "%q appears twice, and overrides line %d", key.Value, first)
		}
		switch {
		case key.Tag != "!!merge":
			pairs = append(pairs, pair{key, value})
		case value.Kind == yaml.SequenceNode:
			merged = value.Content
		default:
			merged = []*yaml.Node{value}
		}
	}
	for _, source := range merged {
		more, err := d.pairs(source)
		if err != nil {
			return nil, err
		}
		for _, p := range more {
			if _, overridden := lines[p.key.Value]; !overridden {
				lines[p.key.Value] = p.key.Line
				pairs = append(pairs, p)
			}
		}
	}
	return pairs, nil
}

func (d *decoder) object(node *yaml.Node, v reflect.Value) error {
	pairs, err := d.pairs(node)
	if err != nil {
		return err
	}
	for _, p := range pairs {
		field, name := d.field(v.Type(), p.key.Value)
		if field < 0 {
			if !d.legacy {
				return d.fail(p.key, "%s", d.unknown(v.Type(), p.key.Value))
			}
			d.ignore(p.key, "ignored: %s", d.unknown(v.Type(), p.key.Value))
			continue
		}
		if name != p.key.Value {
			d.warn(p.key, "%q is read as %q", p.key.Value, name)
		}
		if v.Type() == reflect.TypeFor[Rule]() {
			d.section = name
		}
		d.enter(step{name: name})
		if err := d.vacant(p, v.Type(), name); err != nil {
			return err
		}
		if err := d.decode(p.value, v.Field(field)); err != nil {
			return err
		}
		d.leave()
	}
	return nil
}

// field finds a field that is allowed here by name. Its index is -1 when there is none.
func (d *decoder) field(t reflect.Type, written string) (index int, name string) {
	for i, f := range fieldsOf(t) {
		if (f.name == written || d.legacy && strings.EqualFold(f.name, written)) && d.allows(f) {
			return i, f.name
		}
	}
	return -1, ""
}

// fieldTags is what a field's tags say: its name, and the sections that it is limited to.
type fieldTags struct {
	name string
	in   []string
}

func readTags(tag reflect.StructTag) fieldTags {
	name, _, _ := strings.Cut(tag.Get("json"), ",")
	return fieldTags{name, strings.Fields(tag.Get("in"))}
}

// parsedTags memoises fieldsOf.
var parsedTags sync.Map

func fieldsOf(t reflect.Type) []fieldTags {
	if fields, ok := parsedTags.Load(t); ok {
		return fields.([]fieldTags)
	}
	var fields []fieldTags
	for field := range t.Fields() {
		fields = append(fields, readTags(field.Tag))
	}
	parsedTags.Store(t, fields)
	return fields
}

func (d *decoder) allows(f fieldTags) bool {
	return f.name != "-" && (len(f.in) == 0 || slices.Contains(f.in, d.section))
}

// notInCilium explains the fields that Cilium does not have in this section, and for which no other field will do.
func (d *decoder) notInCilium(written string) string {
	deny, isName := strings.HasSuffix(d.section, "Deny"), levenshtein.ComputeDistance(strings.ToLower(written[max(0, len(written)-5):]), "fqdns") <= 1
	switch {
	case isName && deny:
		return "Cilium cannot deny by name: deny the addresses, or allow only the names that are needed"
	case isName && d.section == "ingress":
		return "Cilium cannot allow a source by its DNS name: use fromCIDR"
	case deny && slices.Contains([]string{"rules", "serverNames", "terminatingTLS", "originatingTLS", "listener", "authentication"}, written):
		return "Cilium can deny only whole ports: allow just the requests that are needed"
	case written == "fromServices":
		return "a source is no service: use fromEndpoints with the label netreap:service.nomad/NAME"
	}
	return ""
}

// unknown explains a field that is not allowed here.
func (d *decoder) unknown(t reflect.Type, written string) string {
	written = fmt.Sprintf("%.80s", written)
	if why := d.notInCilium(written); why != "" && (t == reflect.TypeFor[Entry]() || t == reflect.TypeFor[PortRule]()) {
		return fmt.Sprintf("%q is unknown under %s; %s", written, d.section, why)
	}
	where, nearest, least := "", "", 0
	for _, field := range fieldsOf(t) {
		name := field.name
		if !d.allows(field) {
			if name == written {
				where = " under " + d.section
			}
			continue
		}
		if distance := levenshtein.ComputeDistance(strings.ToLower(written), strings.ToLower(name)); nearest == "" || distance < least {
			nearest, least = name, distance
		}
	}
	return fmt.Sprintf("%q is unknown%s; the nearest known field is %q", written, where, nearest)
}
