package policydir

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/netreap/netreap/pkg/policy"
)

// Await returns once the agent has loaded each file at that generation or a later one.
type Await func(context.Context, Generations) error

// edit is one policy's part in a step. A nil version is none.
type edit struct {
	id       string
	old, new *Record
}

// Apply makes a step so that the agent enforces either none of it or all of it,
// even if this process or the agent is killed at any moment. After an error it enforces none.
//
// The agent loads one file at a time. So a step that spans files goes through
// one more, the step file: the policies move there unchanged, and that file is
// then replaced by one with their new versions. Tidy moves them back.
func (d *Dir) Apply(ctx context.Context, step policy.Step, agent policy.Agent, await Await) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.useAgent(agent)
	edits := d.edits(step)
	if len(edits) == 0 {
		return nil
	}
	home := d.home(edits[0].id)
	var err error
	spansFiles := slices.ContainsFunc(edits, func(e edit) bool { return d.home(e.id) != home })
	if stepFileInUse := len(d.stepFile().records) > 0 || d.stepFile().dirty; !spansFiles && !stepFileInUse {
		err = d.switchVersions(ctx, home, edits, await)
	} else if err = d.moveToStepFile(ctx, edits, await); err == nil {
		err = d.switchVersions(ctx, d.stepFile(), edits, await)
	}
	for _, e := range edits {
		if err == nil {
			d.home(e.id).set(e.id, e.new)
		} else {
			d.home(e.id).set(e.id, e.old)
		}
	}
	return err
}

// edits leaves out what the directory holds already.
func (d *Dir) edits(step policy.Step) []edit {
	edits := make([]edit, 0, len(step.Set)+len(step.Remove))
	for i, record := range step.Set {
		if old := d.home(record.ID).get(record.ID); old == nil || !old.Equal(record) {
			edits = append(edits, edit{record.ID, old, &step.Set[i]})
		}
	}
	for _, id := range step.Remove {
		if old := d.home(id).get(id); old != nil {
			edits = append(edits, edit{id, old, nil})
		}
	}
	return edits
}

// moveToStepFile moves the old versions from their own files to the step file. The agent's rules stay the same throughout.
func (d *Dir) moveToStepFile(ctx context.Context, edits []edit, await Await) error {
	edits = slices.DeleteFunc(slices.Clone(edits), func(e edit) bool { return e.old == nil })
	if len(edits) == 0 {
		return nil
	}
	for _, e := range edits {
		d.stepFile().set(e.id, e.old)
	}
	if err := d.writeNext(ctx, d.stepFile(), await); err != nil {
		return err
	}
	if err := await(ctx, generationsOf(d.stepFile())); err != nil {
		return err
	}
	var homes []*file
	for _, e := range edits {
		home := d.home(e.id)
		if home.set(e.id, nil); !slices.Contains(homes, home) {
			homes = append(homes, home)
		}
	}
	if _, err := d.write(homes, false); err != nil {
		return err
	}
	return await(ctx, generationsOf(homes...))
}

// switchVersions is the write that changes what is enforced.
func (d *Dir) switchVersions(ctx context.Context, f *file, edits []edit, await Await) error {
	for _, e := range edits {
		f.set(e.id, e.new)
	}
	err := d.writeNext(ctx, f, await)
	if !f.dirty {
		// The file is in place, even if it could not be made durable.
		return nil
	}
	for _, e := range edits {
		f.set(e.id, e.old)
	}
	return err
}

// writeNext writes one file, in its turn. The agent reads a file as it is when
// it gets to it. If it had yet to read the last version, it would get this one
// in its place, ahead of the other files that were written in between.
func (d *Dir) writeNext(ctx context.Context, f *file, await Await) error {
	if f != d.lastWritten {
		if err := await(ctx, generationsOf(f)); err != nil {
			return err
		}
	}
	_, err := d.write([]*file{f}, false)
	return err
}

// Tidy writes the files that are out of date, and changes no policy: it moves
// those in the step file back to their own files, and restores what Recheck or
// Repair found. A policy whose own file cannot be written stays in the step file.
func (d *Dir) Tidy(ctx context.Context, agent policy.Agent, await Await) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.useAgent(agent)
	step := d.stepFile()
	_, stepErr := d.write([]*file{step}, false)
	if len(step.records) == 0 {
		_, err := d.write(d.homes(), false)
		return errors.Join(stepErr, err, d.saveCompletion())
	}
	if err := await(ctx, generationsOf(step)); err != nil {
		return errors.Join(stepErr, err)
	}
	_, homesErr := d.write(d.homes(), false)
	var back []*file
	for id := range step.records {
		if home := d.home(id); !home.dirty && !slices.Contains(back, home) {
			back = append(back, home)
		}
	}
	if err := await(ctx, generationsOf(back...)); err != nil {
		return errors.Join(homesErr, err)
	}
	for id := range step.records {
		if !d.home(id).dirty {
			step.set(id, nil)
		}
	}
	if _, err := d.write([]*file{step}, false); err != nil {
		return errors.Join(homesErr, fmt.Errorf("emptying the step file: %w", err))
	}
	return errors.Join(homesErr, d.saveCompletion())
}
