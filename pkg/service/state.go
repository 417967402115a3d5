package service

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/store"
)

// Stored is a record with the revision of its key.
type Stored[T any] struct {
	Value    T
	Revision uint64
}

// State is what the kvstore says of all services. It is as large as the cluster, so only the leader and commands hold one.
type State struct {
	Range     Stored[Range]
	Addresses map[Name]Stored[Address]
	// Instances are by service, and then by node. The other maps are by node.
	Instances map[Name]map[string][]Instance
	Published map[string]Stored[Published]
	Resolvers map[string]Stored[Resolver]
	Running   map[string]Stored[Running]
	// Unreadable has the error of each key whose value is not what it should be.
	Unreadable map[string]error

	keys Keys
}

// NewState returns an empty State.
func NewState(k Keys) *State {
	return &State{
		Addresses: map[Name]Stored[Address]{}, Instances: map[Name]map[string][]Instance{}, Published: map[string]Stored[Published]{},
		Resolvers: map[string]Stored[Resolver]{}, Running: map[string]Stored[Running]{}, Unreadable: map[string]error{}, keys: k,
	}
}

// Read reads the whole state from the kvstore.
func Read(ctx context.Context, r store.Reader, k Keys) (*State, error) {
	entries, _, err := r.List(ctx, k.All())
	if err != nil {
		return nil, fmt.Errorf("reading the services: %w", err)
	}
	s := NewState(k)
	s.Apply(store.Update{Entries: entries})
	return s, nil
}

// Apply takes a step of a watch on Keys.All, or on a folder in it.
func (s *State) Apply(update store.Update) {
	if update.Full {
		*s = *NewState(s.keys)
	}
	for _, key := range update.Deleted {
		s.take(store.Entry{Key: key})
	}
	for _, entry := range update.Entries {
		s.take(entry)
	}
}

// take applies one key. An entry with no revision stands for a deleted key.
func (s *State) take(entry store.Entry) {
	var err error
	folder, path, _ := strings.Cut(strings.TrimPrefix(entry.Key, s.keys.All()), "/")
	name, rest, named := NameIn(s.keys.All()+folder+"/", entry.Key)
	switch node, _, _ := strings.Cut(path, "/"); {
	case entry.Key == s.keys.Range():
		s.Range, err = decode[Range](entry)
	case named && entry.Key == s.keys.Address(name):
		err = set(s.Addresses, name, entry)
	case named && entry.Key == s.keys.Instances(name)+rest:
		err = s.setInstances(name, rest, entry)
	case entry.Key == s.keys.Resolvers()+node:
		err = set(s.Resolvers, node, entry)
	case entry.Key == s.keys.Published(node):
		err = set(s.Published, node, entry)
	case entry.Key == s.keys.Running(node):
		err = set(s.Running, node, entry)
	}
	if delete(s.Unreadable, entry.Key); err != nil {
		s.Unreadable[entry.Key] = err
	}
}

func decode[T any](entry store.Entry) (stored Stored[T], err error) {
	if entry.Revision != 0 {
		err = json.Unmarshal(entry.Value, &stored.Value)
	}
	if err != nil {
		stored = Stored[T]{}
	}
	stored.Revision = entry.Revision
	return stored, err
}

// set keeps the revision of an unreadable record, with the zero value, so that it can be replaced.
func set[K comparable, T any](records map[K]Stored[T], key K, entry store.Entry) (err error) {
	if records[key], err = decode[T](entry); entry.Revision == 0 {
		delete(records, key)
	}
	return err
}

func (s *State) setInstances(name Name, node string, entry store.Entry) error {
	stored, err := decode[[]Instance](entry)
	if s.Instances[name] == nil {
		s.Instances[name] = map[string][]Instance{}
	}
	if s.Instances[name][node] = stored.Value; len(stored.Value) == 0 {
		delete(s.Instances[name], node)
	}
	if len(s.Instances[name]) == 0 {
		delete(s.Instances, name)
	}
	return err
}

// Service assembles the service of that name. It is false if DNS does not know the name and no node publishes it.
func (s *State) Service(name Name) (Service, bool) {
	address, named := s.Addresses[name]
	instances := slices.Concat(slices.Collect(maps.Values(s.Instances[name]))...)
	return Assemble(name, address.Value.Address, address.Value.Ports, instances), len(instances) > 0 || named && !address.Value.Retired
}

// Services lists them all, by name.
func (s *State) Services() []Service {
	names := slices.AppendSeq(slices.Collect(maps.Keys(s.Addresses)), maps.Keys(s.Instances))
	slices.SortFunc(names, Name.Compare)
	all := []Service{}
	for _, name := range slices.Compact(names) {
		if one, exists := s.Service(name); exists {
			all = append(all, one)
		}
	}
	return all
}

// Problems lists what keeps a call by name from working. An instance that fails its checks is not listed, since it is meant to get no calls.
func (s *State) Problems() []Problem {
	problems := []Problem{}
	add := func(p Problem) {
		if !slices.Contains(problems, p) {
			problems = append(problems, p)
		}
	}
	if s.Range.Value.Problem != (Problem{}) {
		add(s.Range.Value.Problem)
	}
	for _, node := range slices.Sorted(maps.Keys(s.Published)) {
		published := s.Published[node].Value
		if _, running := s.Running[node]; !running && len(published.Services) > 0 {
			add(Problem{ProblemNode, "node " + node, "no operator with --services runs there, so its instances keep their last health, and its workloads their last instances",
				"start it, with --services"})
		}
		for _, refused := range published.Refused {
			add(refused)
		}
	}
	for _, node := range slices.Sorted(maps.Keys(s.Running)) {
		for _, p := range s.Running[node].Value.Problems {
			add(p.On(node))
		}
	}
	for _, one := range s.Services() {
		if !one.Address.IsValid() && s.Range.Value.Problem == (Problem{}) {
			add(Problem{ProblemAddress, "service " + one.String(), "it has no address yet, so its name does not resolve", "check that there is a leader, and that it runs with --services"})
		}
		for _, i := range one.Instances {
			if i.Health == Unusable {
				add(Problem{ProblemInstance, fmt.Sprintf("service %s, job %q", one.Name, i.Job), i.Why, "correct its service block"})
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(s.Unreadable)) {
		add(Problem{ProblemNode, "key " + key, "it is unreadable: " + s.Unreadable[key].Error(), "delete it, and restart the operator that wrote it"})
	}
	return problems
}
