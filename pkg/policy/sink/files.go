package sink

import (
	"context"
	"errors"
	"fmt"

	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policydir"
)

// files is the policy directory, which both sinks keep.
type files struct {
	node Node
	// reader is the agent that the files are written for.
	reader policy.Agent
	await  policydir.Await
	// Dir is nil until open has succeeded.
	*policydir.Dir
}

func (f *files) open() error {
	if f.Dir != nil {
		return nil
	}
	dir, err := policydir.Open(f.node.Dir)
	if err != nil {
		return fmt.Errorf("opening the policy directory (see --policy-dir): %w", err)
	}
	for _, damage := range dir.Damaged() {
		f.node.Log.Error("A policy file is damaged, and will be written again once the store has been read", "error", damage)
	}
	f.Dir = dir
	return nil
}

// prepare must succeed before any write. full says that the policies to be written are a full set, so that damaged files may be replaced.
func (f *files) prepare(ctx context.Context, full bool) error {
	// The next agent may support fewer rules than this one, and it exits on a file that it cannot take.
	if now, err := f.node.Client.Run(); err != nil || now != f.node.Run || !f.node.Client.Listening(ctx) {
		return errors.New("the agent is away, so the policy directory is left as it is")
	}
	if !full {
		return nil
	}
	if err := f.Repair(); err != nil {
		return fmt.Errorf("repairing the policy directory: %w", err)
	}
	return nil
}

func (f *files) apply(ctx context.Context, step policy.Step, full bool) error {
	err := f.prepare(ctx, full)
	if err == nil {
		err = f.Apply(ctx, step, f.reader, f.await)
	}
	return err
}

func (f *files) tidy(ctx context.Context, full bool) error {
	err := f.prepare(ctx, full)
	if err != nil {
		return err
	}
	err = errors.Join(append(f.Damaged(), f.Tidy(ctx, f.reader, f.await))...)
	if full && !f.Complete() {
		err = errors.Join(err, f.MarkComplete())
	}
	return err
}

// merged returns the records of all lists. Of two with one ID, the later list's counts.
func merged(lists ...[]policy.Record) (all []policy.Record) {
	at := map[string]int{}
	for _, list := range lists {
		for _, record := range list {
			if i, seen := at[record.ID]; seen {
				all[i] = record
			} else {
				at[record.ID], all = len(all), append(all, record)
			}
		}
	}
	return all
}
