package manage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/identities"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/capacity"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/store"
)

const (
	// mapWarnings is how many workloads are named.
	mapWarnings = 5
	// mapsTimeout is how long a kvstore that is away can delay a write to another store.
	mapsTimeout = 10 * time.Second
)

// warnOfFullMaps names the workloads whose policy maps the plan would fill, or nearly.
func (s *Survey) warnOfFullMaps(cmd *cobra.Command, policies *Policies, p catalog.Plan) {
	// A deletion is the way out of an overflow, and must not wait for a count.
	if !slices.ContainsFunc(p.Edits, func(e *catalog.Edit) bool { return e.Verb != catalog.Deleted }) {
		return
	}
	const subject = "policy map"
	ctx, cancel := context.WithTimeout(cmd.Context(), mapsTimeout)
	defer cancel()
	cluster, name, err := s.readCapacity(ctx)
	// Whoever may write policies need not be able to read the agents' kvstore.
	if _, unnamed := errors.AsType[cli.UsageError](err); err != nil && !unnamed && !errors.Is(err, store.ErrDenied) {
		warn(cmd, subject, "only the rules in this change are counted: "+err.Error())
	}
	planned, err := s.plannedRules(name, policies, p)
	if err != nil {
		warn(cmd, subject, "cannot count its entries: "+err.Error())
		return
	}
	var step policy.Step
	for id, rules := range planned {
		step.Set = append(step.Set, policy.Record{ID: id, Rules: rules.JSON()})
	}
	warnings := capacity.Forecast(cluster, step)
	for _, w := range warnings[:min(len(warnings), mapWarnings)] {
		warn(cmd, subject, w.String())
	}
	if more := len(warnings) - mapWarnings; more > 0 {
		warn(cmd, subject, fmt.Sprintf("those of %d more workloads would be over %d%% full", more, capacity.WarnPercent))
	}
}

// readCapacity reads all that decides how full the policy maps are. With an error, it returns what it has read so far.
func (s *Survey) readCapacity(ctx context.Context) (capacity.Cluster, keys.Cluster, error) {
	stores, fleet, err := s.Stores(ctx)
	cluster, name := capacity.Tightest(fleet.Reports), cmp.Or(stores.Cluster, keys.DefaultCluster)
	if err != nil {
		return cluster, name, err
	}
	stored, err := s.storedIn(ctx, stores)
	if err != nil {
		return cluster, name, err
	}
	for _, one := range stored.List {
		cluster.Policies = append(cluster.Policies, policy.Record{ID: one.Name, Rules: one.Rules.JSON()})
	}
	snapshot, err := identities.Read(ctx, stores.KV, stores.KV.Kind())
	if err != nil {
		return cluster, name, fmt.Errorf("reading the identities: %w", err)
	}
	unused := snapshot.UnusedNumbers()
	for _, identity := range snapshot.Identities {
		cluster.Identities = append(cluster.Identities, capacity.Identity{Labels: snapshot.Labels(identity), Unused: unused[identities.Number(identity)]})
	}
	return cluster, name, nil
}
