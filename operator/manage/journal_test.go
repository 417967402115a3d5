package manage

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/variables"
)

// errKilled is what a killed writer gets for everything that it tries.
var errKilled = errors.New("killed")

// mortal is a store whose user is killed once it has made some writes.
type mortal struct {
	catalog.Store
	mu         sync.Mutex
	writesLeft int
	// afterWrite, if set, sees the store after each write.
	afterWrite func()
}

func (m *mortal) Commit(ctx context.Context, conditions []store.Condition, ops []store.Op) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.writesLeft--; m.writesLeft < 0 {
		return errKilled
	}
	err := m.Store.Commit(ctx, conditions, ops)
	if m.afterWrite != nil {
		m.afterWrite()
	}
	return err
}

// onlooker follows the prefix "p" as a node does: it keeps its version of each policy whose last write the journal lists.
type onlooker struct {
	t        *testing.T
	site     site
	enforced map[string]string
}

func (s site) folder() change.Folder {
	return change.Folder{Store: s.policies, Prefix: "p/", MaxBytes: s.policies.Limits().Bytes, Variables: s.kind == variables.Kind}
}

func (s site) journal(t *testing.T) change.Journal {
	journal, err := s.folder().Journal(context.Background())
	require.NoError(t, err)
	return journal
}

func (o *onlooker) look() map[string]string {
	journal := o.site.journal(o.t)
	stored, err := (&Policies{Store: o.site.policies, Prefix: "p/"}).All(o.t.Context())
	require.NoError(o.t, err)
	next := map[string]string{}
	for name, entry := range stored {
		if _, held := journal.Find(change.Put(name, entry.Value)); !held {
			next[name] = string(entry.Value)
		} else if old, had := o.enforced[name]; had {
			next[name] = old
		}
	}
	for name, old := range o.enforced {
		if _, held := journal.Find(change.Delete(name)); held && stored[name].Revision == 0 {
			next[name] = old
		}
	}
	o.enforced = next
	return next
}

// several is enough policies to take more than two transactions.
func (s site) several() int { return 2*(s.policies.Limits().Ops/3) + 2 }

// must runs `netreap policy`, and returns what it printed.
func (s site) must(t *testing.T, args ...string) string {
	t.Helper()
	out, err := s.policy(t.Context(), args...)
	require.NoError(t, err, out)
	return out
}

// planOf plans to apply a folder of files.
func planOf(t *testing.T, policies *Policies, dir string, prune bool) catalog.Plan {
	files, err := PolicyFiles([]string{dir})
	require.NoError(t, err)
	wanted := map[string][]byte{}
	for name, file := range files {
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		parsed, err := policy.Parse(data)
		require.NoError(t, err)
		wanted[name] = parsed.Rules.JSON()
	}
	plan, err := policies.PlanApply(t.Context(), wanted, prune)
	require.NoError(t, err)
	return plan
}

func TestInvariant13AWriterKilledAtAnyStepShowsAllOrNothing(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		n := s.several()
		before, edited, renamed := folder(t, n, "before"), folder(t, n, "after"), folder(t, n, "after")
		require.NoError(t, os.Rename(filepath.Join(renamed, "0000.json"), filepath.Join(renamed, "new.json")))
		var names []string
		for i := range n {
			names = append(names, fmt.Sprintf("%04d", i))
		}
		applying := func(dir string, prune bool) func(*Policies) catalog.Plan {
			return func(p *Policies) catalog.Plan { return planOf(t, p, dir, prune) }
		}
		deleting := func(p *Policies) catalog.Plan {
			plan, err := p.PlanDelete(t.Context(), names, false)
			require.NoError(t, err)
			return plan
		}
		for name, c := range map[string]struct {
			first    func(*Policies) catalog.Plan
			second   []string
			goesBack bool
		}{
			"apply again":       {applying(edited, false), []string{"apply", edited}, false},
			"prune again":       {applying(renamed, true), []string{"apply", "--prune", renamed}, false},
			"delete again":      {deleting, append([]string{"delete"}, names...), false},
			"go back":           {applying(edited, false), []string{"apply", before}, true},
			"go back and prune": {applying(renamed, true), []string{"apply", "--prune", before}, true},
		} {
			for writes := 0; ; writes++ {
				s.must(t, "apply", "--prune", before)
				node := &onlooker{t: t, site: s}
				old, steps := node.look(), 0
				dying := &mortal{Store: s.policies, writesLeft: writes}
				dying.afterWrite = func() {
					if last := node.enforced; !maps.Equal(last, node.look()) {
						steps++
					}
				}
				policies := &Policies{Store: dying, Prefix: "p/"}
				plan := c.first(policies)
				_, err := policies.Commit(t.Context(), plan, history.Apply, "test")
				if err == nil {
					require.Equal(t, 1, steps, name)
					require.Greater(t, writes, 3, name)
					require.Empty(t, s.journal(t).Open, name)
					break
				}
				at := fmt.Sprintf("%s, killed after %d writes", name, writes)
				require.ErrorIs(t, err, errKilled, at)
				require.Zero(t, steps, at)
				if slices.ContainsFunc(plan.Edits, func(e *catalog.Edit) bool { return e.Written }) {
					require.ErrorIs(t, err, catalog.ErrUnfinished, at)
					out, err := s.policy(t.Context(), "status")
					require.ErrorIs(t, err, cli.ErrReported, at)
					require.Contains(t, out, "the change that test began", at)
				}

				open := s.journal(t)
				s.must(t, append(c.second, "--dry-run")...)
				require.Equal(t, open, s.journal(t), at)
				require.NotContains(t, s.must(t, c.second...), "warning", at)
				require.Empty(t, s.journal(t).Open, at)
				require.Equal(t, c.goesBack, maps.Equal(old, node.look()), at)
			}
		}
	})
}
