package view

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/jobpolicy"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// Policy is one policy, which may have been deleted.
type Policy struct {
	overview.Policy
	Deleted bool `json:"deleted,omitempty"`
	// Rules has the YAML of each rule that counts. Stored is the text in the store, if that is not good.
	Rules   []string            `json:"rules"`
	Stored  string              `json:"stored,omitempty"`
	Selects []overview.Workload `json:"selects"`
	// History has the newest version first. NoHistory says why it is empty, if so.
	History   []Version `json:"history"`
	NoHistory string    `json:"noHistory,omitempty"`
}

// Version is one in a policy's history.
type Version struct {
	Number  int            `json:"number"`
	Action  history.Action `json:"action"`
	Time    time.Time      `json:"time,omitzero"`
	Author  string         `json:"author,omitempty"`
	Current bool           `json:"current,omitempty"`
	// Text is empty for a deletion, and for a version that was too large to keep.
	Text string `json:"text,omitempty"`
}

// Policy reads one policy and its history. The name is as the nodes print it.
func (c Cluster) Policy(ctx context.Context, name string) (Policy, error) {
	one, text, err := c.Stores.Policy(ctx, name)
	p := Policy{Policy: one, Deleted: errors.Is(err, store.ErrNotFound), Rules: []string{}, Selects: []overview.Workload{}, History: []Version{}}
	if p.Name = name; err != nil && !p.Deleted {
		return p, err
	}
	if one.Source == jobpolicy.Source {
		p.NoHistory = "it is in the meta of its job: see `nomad job history -p`"
	} else if err := c.addHistory(ctx, &p); err != nil && p.Deleted {
		return p, fmt.Errorf("the nodes read no policy %q, and it has no history: %w", name, err)
	} else if err != nil {
		p.NoHistory = err.Error()
	}
	for _, rule := range one.Rules {
		p.Rules = append(p.Rules, policy.YAML(rule))
	}
	if one.Fault != "" {
		p.Stored = string(text)
	}
	identities, err := c.Identities(ctx)
	if err != nil {
		return p, err
	}
	selected, err := overview.Selected(one.Rules, identities.Running)
	p.Selects = append(p.Selects, selected...)
	return p, err
}

func (c Cluster) addHistory(ctx context.Context, p *Policy) error {
	id := ledger.ParseID(p.Name)
	if id.Key != "" {
		// The page must not show the history of any other key in the store.
		if !slices.ContainsFunc(c.Sources, func(s ledger.Source) bool { return s.Prefix == id.Key && s.Covers(id.Key) }) {
			return overview.BadQuestion(errors.New("that is not the operators' --policy-key"))
		}
		c.Own.Prefix, id.Name = path.Split(id.Key)
	} else if id.Namespace == "" && !slices.ContainsFunc(c.Sources, func(s ledger.Source) bool { return s.Name == report.SourcePrefix }) ||
		id.Namespace != "" && !slices.ContainsFunc(c.Sources, func(s ledger.Source) bool { return s.Name == report.SourceVariables }) {
		return overview.BadQuestion(errors.New("the operators do not read that source"))
	}
	policies, err := c.policiesIn(id.Namespace)
	if err != nil {
		return err
	}
	past, err := policies.Past(ctx, id.Name)
	if err != nil && p.Deleted {
		// Past fails both for a name that was never used and for a store that is away.
		if log, _, unread := history.Read(ctx, policies.Store, policies.Prefix+id.Name); unread == nil && len(log) == 0 {
			return overview.BadQuestion(err)
		}
	}
	if err != nil {
		return err
	}
	for _, v := range slices.Backward(past.Log) {
		text := string(v.Value)
		if parsed, err := policy.Parse(v.Value); err == nil && len(v.Value) > 0 {
			text = policy.YAML(parsed.Rules)
		}
		p.History = append(p.History, Version{v.Number, v.Action, v.Time, v.Author, v.Number == past.CurrentNumber(), text})
	}
	return nil
}
