package policydir

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/policy"
)

var errKilled = errors.New("killed")

// slowAgent loads changed files only when it is waited for, in any order, and notes what it enforces after each.
type slowAgent struct {
	t      *testing.T
	path   string
	random *rand.Rand
	loaded map[string]string
	states []string
	// patience is how many more waits succeed. Below zero, all do.
	patience int
}

var jobAndPort = regexp.MustCompile(`(?m)^\{"endpointSelector".*job_id":"(\w+)".*"port":"(\d+)"`)

// stateOf is the set of rules in some files' text. A rule that is there twice counts once.
func stateOf(texts ...string) string {
	var rules []string
	for _, match := range jobAndPort.FindAllStringSubmatch(strings.Join(texts, "\n"), -1) {
		rules = append(rules, match[1]+":"+match[2])
	}
	slices.Sort(rules)
	return strings.Join(slices.Compact(rules), " ")
}

func stateOfRecords(records []Record) string {
	c, _ := render(records, policy.Newest())
	return stateOf(string(slices.Concat(c.rules...)))
}

func (a *slowAgent) catchUp() {
	paths, err := filepath.Glob(filepath.Join(a.path, "*.yaml"))
	require.NoError(a.t, err)
	a.random.Shuffle(len(paths), func(i, j int) { paths[i], paths[j] = paths[j], paths[i] })
	for _, path := range paths {
		if text := read(a.t, path); text != a.loaded[path] {
			a.loaded[path] = text
			a.states = append(a.states, stateOf(slices.Collect(maps.Values(a.loaded))...))
		}
	}
}

func (a *slowAgent) await(context.Context, Generations) error {
	if a.patience--; a.patience == -1 {
		return errKilled
	}
	a.catchUp()
	return nil
}

func TestInvariant13AStepIsAllOrNothingWhereverTheWriterDies(t *testing.T) {
	random := rand.New(rand.NewPCG(13, 13))
	a := &slowAgent{t: t, path: t.TempDir(), random: random, loaded: map[string]string{}}
	d, taken, undone := open(t, a.path), 0, 0
	for range 60 {
		want := map[string]Record{}
		for _, r := range d.Records() {
			want[r.ID] = r
		}
		before := stateOfRecords(d.Records())
		var step policy.Step
		for _, i := range random.Perm(6)[:1+random.IntN(4)] {
			if r := record(fmt.Sprint("p", i), 1+random.IntN(9)); random.IntN(3) > 0 {
				step.Set, want[r.ID] = append(step.Set, r), r
			} else {
				step.Remove = append(step.Remove, r.ID)
				delete(want, r.ID)
			}
		}
		a.states, a.patience = nil, random.IntN(9)
		err, after := d.Apply(t.Context(), step, policy.Newest(), a.await), before
		if err == nil {
			taken, after = taken+1, stateOfRecords(slices.Collect(maps.Values(want)))
			err = d.Tidy(t.Context(), policy.Newest(), a.await)
		} else {
			undone++
		}
		require.Equal(t, after, stateOfRecords(d.Records()))
		if err != nil {
			require.ErrorIs(t, err, errKilled)
			if random.IntN(2) == 0 {
				d = open(t, a.path)
				require.Equal(t, after, stateOfRecords(d.Records()), "after a restart")
			}
			a.patience = -1
			require.NoError(t, d.Tidy(t.Context(), policy.Newest(), a.await))
		}
		a.catchUp()
		require.Subset(t, []string{before, after}, a.states)
		require.Equal(t, after, stateOf(slices.Collect(maps.Values(a.loaded))...))
		require.Empty(t, stateOf(a.loaded[d.stepFile().path]), "the step file is left empty")
	}
	require.Greater(t, taken, 20)
	require.Greater(t, undone, 5)
}

func TestAFileIsNotRewrittenAheadOfOneThatWasWrittenSince(t *testing.T) {
	d := open(t, t.TempDir())
	var awaited []Generations
	apply := func(r Record) {
		awaited = nil
		require.NoError(t, d.Apply(t.Context(), policy.Step{Set: []Record{r}}, policy.Newest(), func(_ context.Context, g Generations) error {
			awaited = append(awaited, g)
			return nil
		}))
	}
	apply(record("a", 1))
	apply(record("a", 2))
	require.Empty(t, awaited, "nothing was written in between")
	second := generationsOf(d.home("a"))
	apply(record("b", 1))
	apply(record("a", 3))
	require.Equal(t, []Generations{second}, awaited)
	require.NoFileExists(t, d.stepFile().path, "a change to one file needs no other")
}

func TestAPolicyWhoseFileCannotBeWrittenStaysInTheStepFile(t *testing.T) {
	d, noWait := open(t, t.TempDir()), func(context.Context, Generations) error { return nil }
	require.NoError(t, os.Mkdir(d.pathOf("a"), 0o700))
	require.NoError(t, d.Apply(t.Context(), policy.Step{Set: []Record{record("a", 1), record("b", 2)}}, policy.Newest(), noWait))
	require.ErrorContains(t, d.Tidy(t.Context(), policy.Newest(), noWait), "netreap-10.yaml")
	require.Equal(t, "a:1", stateOf(read(t, d.stepFile().path)))

	require.NoError(t, os.Remove(d.pathOf("a")))
	require.NoError(t, d.Tidy(t.Context(), policy.Newest(), noWait))
	require.Equal(t, "a:1", stateOf(read(t, d.pathOf("a"))))
	require.Empty(t, stateOf(read(t, d.stepFile().path)))
}

func TestFlushKeepsTheStepFileValidForTheNextAgent(t *testing.T) {
	dns := Record{ID: "b", Rules: []byte(`[{"endpointSelector":{},"egress":[{"toPorts":[{"ports":[{"port":"53"}],"rules":{"dns":[{"matchPattern":"*"}]}}]}]}]`)}
	d, noWait := open(t, t.TempDir()), func(context.Context, Generations) error { return nil }
	require.NoError(t, d.Apply(t.Context(), policy.Step{Set: []Record{record("a", 1), dns}}, policy.Newest(), noWait))
	require.Contains(t, read(t, d.stepFile().path), `"rules":{"dns"`)

	_, err := open(t, d.path).Flush(policy.Agent{Minor: 20})
	require.NoError(t, err)
	require.NotContains(t, read(t, d.stepFile().path), `"rules":{"dns"`)
}
