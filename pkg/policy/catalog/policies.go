// Package catalog reads and changes the policies under one prefix of a store. It
// plans the way to a wanted set, commits the plan as one change, and keeps the history.
package catalog

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/printable"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/variables"
)

const (
	// maxDirectReads is how many keys are read one by one before a list is cheaper.
	maxDirectReads   = 32
	parallelRequests = 32
)

// Store is what etcd, Consul and Nomad Variables have in common.
type Store interface {
	store.Reader
	store.Writer
	Kind() string
	Limits() store.Limits
}

// Policies is the policies under one prefix of one store, by name.
type Policies struct {
	Store Store
	// Prefix ends in a slash, and has passed CheckPrefix.
	Prefix string
	// Namespace is set for Nomad Variables. Scoped says that they govern only its workloads.
	Namespace string
	Scoped    bool
}

// CheckPrefix keeps commands off the mirror, and off all else that is not a policy.
func CheckPrefix(prefix string) error {
	if strings.Trim(prefix, "/") == "" {
		return errors.New("the policies' prefix is empty")
	}
	// The folder of each of these keys is off limits. It is the same for every cluster, so any cluster name will do.
	const c = keys.Cluster("-")
	for _, key := range []string{c.Mirror(), c.Reports(), c.Nodes(), c.Confirmations(), c.Ranges(), c.Services(), c.Flows(), c.JobPolicies(), c.Server(), c.Election(), path.Dir(c.LeaderReport()), keys.History(""), "cilium/state/-"} {
		if folder := keys.Folder(path.Dir(path.Clean(key))); strings.HasPrefix(prefix, folder) || strings.HasPrefix(folder, prefix) {
			return fmt.Errorf("the prefix %q overlaps %q, which is not for policy commands to touch", prefix, folder)
		}
	}
	return nil
}

func (p *Policies) String() string {
	if p.IsVariables() {
		return fmt.Sprintf("%s in Nomad namespace %s", printable.Text(p.Prefix), printable.Text(p.Namespace))
	}
	return fmt.Sprintf("%s in %s", printable.Text(p.Prefix), p.Store.Kind())
}

// IsVariables says whether the store is Nomad Variables.
func (p *Policies) IsVariables() bool { return p.Store.Kind() == variables.Kind }

// All returns every policy.
func (p *Policies) All(ctx context.Context) (map[string]store.Entry, error) {
	entries, _, err := p.Store.List(ctx, p.Prefix)
	return change.ByName(p.Prefix, entries), err
}

// read returns those of the keys prefix+name that exist, by name.
func (p *Policies) read(ctx context.Context, prefix string, names []string) (map[string]store.Entry, error) {
	entries := make([]store.Entry, len(names))
	var err error
	if len(names) > maxDirectReads && !p.IsVariables() {
		entries, _, err = p.Store.List(ctx, prefix)
	} else {
		err = inParallel(ctx, len(names), func(i int) (err error) {
			if entries[i], err = p.Store.Get(ctx, prefix+names[i]); errors.Is(err, store.ErrNotFound) {
				return nil
			}
			return err
		})
	}
	listed, found := change.ByName(prefix, entries), map[string]store.Entry{}
	for _, name := range names {
		if entry, ok := listed[name]; ok {
			found[name] = entry
		}
	}
	return found, err
}

// Named returns the policies of those names, which must exist, or all if there is no name.
func (p *Policies) Named(ctx context.Context, names []string) (map[string]store.Entry, error) {
	if len(names) == 0 {
		return p.All(ctx)
	}
	found, err := p.read(ctx, p.Prefix, names)
	if err != nil {
		return nil, err
	}
	return found, p.require(found, names)
}

func (p *Policies) require(found map[string]store.Entry, names []string) error {
	for _, name := range names {
		if _, ok := found[name]; !ok {
			return fmt.Errorf("there is no policy %q under %s", name, p)
		}
	}
	return nil
}

// inParallel starts no more work after a failure, but lets running work finish.
func inParallel(ctx context.Context, n int, work func(i int) error) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(parallelRequests)
	for i := 0; i < n && running.Err() == nil; i++ {
		group.Go(func() error { return work(i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}
