package overview

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/jobpolicy"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// maxGoverning bounds the policies whose parsed rules an operator holds for one answer.
const maxGoverning = 5000

// ErrTooManyPolicies means that an operator has no memory for the answer.
var ErrTooManyPolicies = fmt.Errorf("more than %d policies have a say in this, which is too many for the operator: use the command line", maxGoverning)

// Governing reads every source, as Policies does. It keeps only the policies that select one of the label sets, have host rules, or are not good.
func (s Stores) Governing(ctx context.Context, labelSets [][]string) (Policies, error) {
	var subjects explain.Subjects
	for _, labels := range labelSets {
		subjects.Add(labels)
	}
	indexed := subjects.Indexed()
	var kept []Policy
	result, err := s.eachPolicy(ctx, func(one Policy) error {
		selected, err := indexed.SelectedBy(one.Rules)
		if host, _ := one.Rules.SplitHost(); len(selected)+len(host) > 0 || one.Fault != "" {
			kept = append(kept, one)
		}
		if len(kept) > maxGoverning {
			return ErrTooManyPolicies
		}
		return err
	})
	slices.SortFunc(kept, byName)
	result.List = kept
	return result, err
}

// Policy reads one policy by its name, with the text that is stored. A job's own policy has no such text.
func (s Stores) Policy(ctx context.Context, name string) (one Policy, text []byte, err error) {
	if strings.HasPrefix(name, jobpolicy.NamePrefix) {
		own, err := s.JobPolicies(ctx)
		if at := slices.IndexFunc(own, func(p Policy) bool { return p.Name == name }); at >= 0 {
			return own[at], nil, nil
		} else if err != nil {
			return one, nil, err
		}
	}
	sourceName, key := ledger.Origin(name, s.Sources)
	at := slices.IndexFunc(s.Sources, func(source ledger.Source) bool { return source.Name == sourceName && source.Covers(key) })
	if at < 0 {
		return one, nil, store.ErrNotFound
	}
	entry, err := s.holderOf(s.Sources[at]).Get(ctx, key)
	if err != nil {
		return one, nil, err
	}
	read, err := parse(s.Sources[at], []store.Entry{entry})
	if err != nil || len(read) == 0 {
		return one, nil, cmp.Or(err, store.ErrNotFound)
	}
	if one, text = read[0], entry.Value; one.Fault != "" {
		fleet, err := s.Fleet(ctx)
		if err != nil {
			return one, nil, err
		}
		one = one.asEnforcedBy(fleet)
	}
	var variable report.Variable
	if sourceName == report.SourceVariables && json.Unmarshal(text, &variable) == nil {
		text = []byte(variable.Policy)
	}
	return one, text, nil
}

// Selected lists the workloads that the rules govern.
func Selected(rules policy.Rules, workloads []Workload) (selected []Workload, err error) {
	indexes, err := subjectsOf(workloads).SelectedBy(rules)
	for _, i := range indexes {
		selected = append(selected, workloads[i])
	}
	return selected, err
}
