package service

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/store"
)

var web = Name{"shop", "web"}

func TestNamesThatDNSCannotHold(t *testing.T) {
	name, err := NewName("shop", "Web-2")
	require.NoError(t, err)
	assert.Equal(t, "web-2.shop.service.nomad", name.String())
	for given, want := range map[[2]string]string{
		{"Shop", "web"}:                  "namespace",
		{"-shop", "web"}:                 "namespace",
		{strings.Repeat("n", 64), "web"}: "namespace",
		{"shop", "web_2"}:                "no DNS label",
		{"shop", "a.b"}:                  "no DNS label",
		{"shop", "report/periodic-1"}:    "no DNS label",
		{"shop", "\u212aelvin"}:          "no DNS label",
		{"shop", "web-${node.class}"}:    "variable",
	} {
		_, err := NewName(given[0], given[1])
		assert.ErrorContains(t, err, want, given)
	}
}

func on(node, allocation string, port uint16, health Health) Instance {
	return Instance{Allocation: allocation, Node: node, Spelling: "web", Address: netip.MustParseAddr("10.0.0.1"), Port: port, Health: health}
}

func TestPorts(t *testing.T) {
	fixed := on("a", "3", 20001, Failing)
	fixed.ServicePort = 80
	ports := func(instances ...Instance) []uint16 {
		return Assemble(web, netip.Addr{}, []uint16{99}, instances).Ports
	}
	assert.Equal(t, []uint16{8080}, ports(on("a", "1", 8080, Healthy), on("b", "2", 8080, Stopping)))
	assert.Equal(t, []uint16{80, 9090}, ports(on("a", "1", 9090, Healthy), fixed))
	assert.Equal(t, []uint16{99}, ports(), "with no instance, callers must still be refused")
	assert.Equal(t, []uint16{99}, ports(on("a", "1", 8080, Unusable)))
	assert.Empty(t, ports(on("a", "1", 0, Healthy)), "a service that has dropped its port leads to its instances")
}

func TestTwoSpellingsAreNotMixed(t *testing.T) {
	other := on("a", "2", 9090, Healthy)
	other.Spelling = "Web"
	s := Assemble(web, netip.Addr{}, nil, []Instance{other, on("a", "1", 8080, Healthy)})
	assert.Equal(t, []Instance{on("a", "1", 8080, Healthy)}, s.Healthy())
	assert.Equal(t, []uint16{8080}, s.Ports)
	assert.Contains(t, s.Instances[1].Why, `"Web" from "web"`)
}

func entry(key string, revision uint64, instances ...Instance) store.Entry {
	value, _ := json.Marshal(instances)
	return store.Entry{Key: key, Value: value, Revision: revision}
}

func healthOf(f Feed) (all []string) {
	for _, i := range f.Instances() {
		all = append(all, i.Allocation+" "+string(i.Health))
	}
	return slices.Sorted(slices.Values(all))
}

func TestInvariant1AWipeOrARestoreTakesNoInstanceAtOnce(t *testing.T) {
	a, b := entry("/a", 10, on("a", "1", 80, Healthy)), entry("/b", 11, on("b", "2", 80, Healthy))
	known := Feed{}.Apply("/", store.Update{Full: true, Revision: 20, Entries: []store.Entry{a, b}})
	both := []string{"1 healthy", "2 healthy"}
	require.Equal(t, both, healthOf(known))
	assert.False(t, known.Doubts)

	wiped := known.Apply("/", store.Update{Full: true, Revision: 1})
	assert.Equal(t, both, healthOf(wiped))
	assert.True(t, wiped.Doubts)
	assert.Empty(t, healthOf(wiped.Settle()))
	half := wiped.Apply("/", store.Update{Revision: 2, Entries: []store.Entry{entry("/a", 2, on("a", "1", 80, Healthy))}})
	assert.Equal(t, []string{"1 healthy", "2 stopping"}, healthOf(half), "the other keeps its connections")

	restored := known.Apply("/", store.Update{Full: true, Revision: 5000, Entries: []store.Entry{
		entry("/a", 5, on("a", "old", 80, Healthy)), b, entry("/c", 6, on("c", "older", 80, Healthy)),
	}})
	assert.Equal(t, both, healthOf(restored))
	assert.Equal(t, []string{"2 healthy", "old healthy", "older healthy"}, healthOf(restored.Settle()))

	later := known.Apply("/", store.Update{Full: true, Revision: 30, Entries: []store.Entry{entry("/a", 25, on("a", "1", 80, Failing)), b}})
	assert.Equal(t, []string{"1 failing", "2 healthy"}, healthOf(later), "what changed while the watch was broken counts at once")
	emptied := known.Apply("/", store.Update{Revision: 21, Entries: []store.Entry{{Key: "/b", Value: []byte("[]"), Revision: 21}}})
	assert.Equal(t, both[:1], healthOf(emptied))
	assert.False(t, emptied.Apply("/", store.Update{Revision: 22, Deleted: []string{"/b"}}).Doubts)
	deleted := known.Apply("/", store.Update{Revision: 21, Deleted: []string{"/a", "/b"}})
	assert.Equal(t, both, healthOf(deleted), "netreap would have emptied the keys first")
	assert.Empty(t, healthOf(deleted.Settle()))
	assert.Equal(t, both, healthOf(known.Apply("/", store.Update{Revision: 21, Entries: []store.Entry{{Key: "/b", Value: []byte("{"), Revision: 21}}})))
	assert.Equal(t, both, healthOf(known), "no method changes its receiver")
}

func TestProblems(t *testing.T) {
	k := Keys("c")
	bad := on("a", "1", 0, Unusable)
	bad.Why = "it has no way in"
	s := NewState(k)
	s.Apply(store.Update{Entries: []store.Entry{
		entry(k.Instances(web)+"a", 1, bad),
		{Key: k.Published("a"), Value: []byte(`{"services": [{"namespace": "shop", "name": "web"}]}`), Revision: 1},
		{Key: k.Resolvers() + "a", Value: []byte(`no`), Revision: 1},
		{Key: k.Address(Name{"shop", "retired"}), Value: []byte(`{"address": "10.127.0.1", "retired": true}`), Revision: 1},
	}})
	kinds := func() (kinds []ProblemKind) {
		for _, p := range s.Problems() {
			kinds = append(kinds, p.Kind)
		}
		return kinds
	}
	assert.Equal(t, []ProblemKind{ProblemNode, ProblemAddress, ProblemInstance, ProblemNode}, kinds())
	assert.Len(t, s.Services(), 1)

	s.Apply(store.Update{Deleted: []string{k.Resolvers() + "a"}, Entries: []store.Entry{
		entry(k.Instances(web)+"a", 2, on("a", "1", 80, Failing)),
		{Key: k.Running("a"), Value: []byte(`{}`), Revision: 2},
		{Key: k.Address(web), Value: []byte(`{"address": "10.127.0.2"}`), Revision: 2},
	}})
	assert.Empty(t, kinds())
}
