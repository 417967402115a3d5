//go:build promises

// Package promises holds this checkout to the last release: programs written against the release keep working,
// and all that the release stored can still be read.
package promises

import (
	"go/types"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"

	"github.com/netreap/netreap/test/tools"
)

const module = "github.com/netreap/netreap"

// trees gives the folders of the release and of this checkout.
func trees(t *testing.T) (released, current string) {
	released, err := tools.ReleasedSource()
	require.NoError(t, err)
	current, err = tools.Root()
	require.NoError(t, err)
	return released, current
}

var loaded sync.Map

// product loads a tree's packages, less those of its tests and tools.
func product(t *testing.T, dir string) []*packages.Package {
	if known, found := loaded.Load(dir); found {
		return known.([]*packages.Package)
	}
	config := &packages.Config{Dir: dir, BuildFlags: []string{"-buildvcs=false"}, Mode: packages.LoadSyntax}
	all, err := packages.Load(config, "./cells/...", "./operator/...", "./pkg/...")
	require.NoError(t, err)
	require.Zero(t, packages.PrintErrors(all))
	require.Greater(t, len(all), 40)
	loaded.Store(dir, all)
	return all
}

func TestExportedGoNamesRemain(t *testing.T) {
	importable := func(dir string) *apidiff.Module {
		m := &apidiff.Module{Path: module}
		for _, p := range product(t, dir) {
			if p.Name != "main" && !strings.Contains(p.PkgPath, "/internal/") {
				m.Packages = append(m.Packages, p.Types)
			}
		}
		return m
	}
	released, current := trees(t)
	before, after := importable(released), importable(current)
	moved := movedTypes(t, before, after)
	for _, change := range apidiff.ModuleChanges(before, after).Changes {
		if !change.Compatible && !isOnlyAMove(change.Message, moved) {
			t.Error(change.Message)
		}
	}
}

// movedTypes finds the released types whose names are now aliases of another package's, which apidiff takes for a break.
// It checks their fields and methods itself, and returns a replacer that strips them of their packages.
func movedTypes(t *testing.T, before, after *apidiff.Module) *strings.Replacer {
	var names []string
	bare := func(*types.Package) string { return "" }
	for _, old := range before.Packages {
		at := slices.IndexFunc(after.Packages, func(p *types.Package) bool { return p.Path() == old.Path() })
		for _, name := range old.Scope().Names() {
			was, isType := old.Scope().Lookup(name).Type().(*types.Named)
			if at < 0 || !isType || was.Obj().Name() != name || !was.Obj().Exported() || after.Packages[at].Scope().Lookup(name) == nil {
				continue
			}
			alias, isAlias := after.Packages[at].Scope().Lookup(name).Type().(*types.Alias)
			if !isAlias {
				continue
			}
			names = append(names, types.TypeString(was, nil), name, types.TypeString(types.Unalias(alias), nil), name)
			var members []types.Object
			for method := range was.Methods() {
				members = append(members, method)
			}
			if fields, isStruct := was.Underlying().(*types.Struct); isStruct {
				for field := range fields.Fields() {
					members = append(members, field)
				}
			} else {
				assert.Equal(t, types.TypeString(was.Underlying(), bare), types.TypeString(alias.Underlying(), bare), "%s", was)
			}
			for _, member := range slices.DeleteFunc(members, func(m types.Object) bool { return !m.Exported() }) {
				now, _, _ := types.LookupFieldOrMethod(alias, true, nil, member.Name())
				if assert.NotNil(t, now, "%s.%s", was, member.Name()) {
					assert.Equal(t, types.TypeString(member.Type(), bare), types.TypeString(now.Type(), bare), "%s.%s", was, member.Name())
				}
			}
		}
	}
	return strings.NewReplacer(names...)
}

func isOnlyAMove(message string, moved *strings.Replacer) bool {
	_, change, _ := strings.Cut(message, ": changed from ")
	from, to, changed := strings.Cut(moved.Replace(change), " to ")
	return changed && from == to
}

// jsonFields has the kind of value of each field that a struct gives to encoding/json under a tag.
func jsonFields(s *types.Struct) map[string]string {
	fields := map[string]string{}
	for i := range s.NumFields() {
		name, options, _ := strings.Cut(reflect.StructTag(s.Tag(i)).Get("json"), ",")
		kind := s.Field(i).Type()
		if pointer, is := kind.(*types.Pointer); is {
			kind = pointer.Elem()
		}
		if inner, is := kind.Underlying().(*types.Struct); is && name == "" && s.Field(i).Embedded() {
			embedded := jsonFields(inner)
			maps.Copy(embedded, fields)
			fields = embedded
		} else if name != "" && name != "-" {
			fields[name] = jsonKind(kind)
			if !strings.Contains(options, "omit") {
				// A field that was always there must stay so.
				fields[name+" always"] = "yes"
			}
		}
	}
	return fields
}

func jsonKind(t types.Type) string {
	if text, _, _ := types.LookupFieldOrMethod(t, true, nil, "MarshalText"); text != nil {
		return "string"
	}
	switch under := t.Underlying().(type) {
	case *types.Map:
		return "map of " + jsonKind(under.Elem())
	case *types.Basic:
		if under.Info()&types.IsNumeric != 0 {
			return "number"
		}
		return under.Name()
	case *types.Slice:
		return "list of " + jsonKind(under.Elem())
	case *types.Pointer:
		return jsonKind(under.Elem())
	}
	return "object"
}

// jsonStructs gives the jsonFields of every struct, by its position in the source. An exported one is also listed by its name.
func jsonStructs(all []*packages.Package) map[string]map[string]string {
	found := map[string]map[string]string{}
	for _, p := range all {
		if p.PkgPath == module+"/pkg/agent" {
			// Its structs are for the agent's JSON, which netreap only reads.
			continue
		}
		for expression, value := range p.TypesInfo.Types {
			if s, is := value.Type.(*types.Struct); is && value.IsType() && len(jsonFields(s)) > 0 {
				found[p.Fset.Position(expression.Pos()).String()] = jsonFields(s)
			}
		}
		for _, name := range p.Types.Scope().Names() {
			if object, is := p.Types.Scope().Lookup(name).(*types.TypeName); is && object.Exported() {
				if s, is := object.Type().Underlying().(*types.Struct); is {
					found[p.PkgPath+"."+name] = jsonFields(s)
				}
			}
		}
	}
	return found
}

// TestJSONFieldsRemain also covers the fields that appear only when something is wrong. An unexported type may have been renamed or moved.
func TestJSONFieldsRemain(t *testing.T) {
	released, current := trees(t)
	before, after := jsonStructs(product(t, released)), jsonStructs(product(t, current))
	require.Contains(t, before[module+"/pkg/report.Node"], "problems")
	for name, fields := range before {
		if strings.HasPrefix(name, module) {
			if len(fields) > 0 {
				assert.Subset(t, after[name], fields, name)
			}
			continue
		}
		hasAll := func(other map[string]string) bool {
			return !slices.ContainsFunc(slices.Collect(maps.Keys(fields)), func(field string) bool { return other[field] != fields[field] })
		}
		assert.True(t, slices.ContainsFunc(slices.Collect(maps.Values(after)), hasAll), "no struct has all of %v, as did the one at %s", fields, name)
	}
}
