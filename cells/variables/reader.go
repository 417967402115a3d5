package variables

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/policy/mirror"
)

const parallelReads = 8

// reader asks Nomad about the variables that differ from the mirror.
type reader struct {
	nomad *nomad.Client
	// known is what the last round read, so that a variable is read once however long it waits.
	known map[version]nomad.Variable
	// journals is the last answer for each namespace.
	journals map[string]journal
}

// version identifies one write of a variable. The time tells it from one before Nomad lost its state.
type version struct {
	namespace, path string
	index           uint64
	time            int64
}

func versionOf(v nomad.Variable) version {
	return version{v.Namespace, v.Path, v.ModifyIndex, v.ModifyTime}
}

type journal struct {
	change.Journal
	index  uint64
	denied bool
}

// read fills in the round's findings and journals. Its error is for the variables that it left as Failed.
func (r *reader) read(ctx context.Context, round mirror.Round) (failed error) {
	known := map[version]nomad.Variable{}
	for name, namespace := range round.Namespaces {
		// This first look at the journal only saves reads.
		err := r.readJournal(ctx, name, namespace)
		if err == nil {
			failed = errors.Join(failed, r.readVariables(ctx, namespace, round.Index, known))
			// If the journal is still no newer than the list, no change began or ended during those reads.
			err = r.readJournal(ctx, name, namespace)
		}
		if err != nil {
			failed = errors.Join(failed, fmt.Errorf("namespace %q: %w", name, err))
			for i := range namespace.Variables {
				namespace.Variables[i].Found = mirror.Failed
			}
		}
	}
	r.known = known
	return failed
}

// readJournal reads a namespace's journal. If the token may not, the last one that it could read stays in use,
// so that revoking a token does not make an open change look finished.
func (r *reader) readJournal(ctx context.Context, name string, namespace *mirror.Namespace) error {
	current := r.journals[name]
	read, index, err := change.Read(ctx, r.nomad.VariableItems(name), change.VariablesKey(keys.Folder(keys.Policies)))
	switch {
	case err == nil:
		current = journal{Journal: read, index: index}
	case nomad.IsDenied(err):
		current.denied, err = true, nil
	}
	r.journals[name] = current
	namespace.Journal, namespace.JournalIndex = current.Journal, current.index
	return err
}

// readVariables adds to known the variables that it has read, and returns the first failure.
func (r *reader) readVariables(ctx context.Context, namespace *mirror.Namespace, index uint64, known map[version]nomad.Variable) error {
	answers := make([]nomad.Variable, len(namespace.Variables))
	var reads errgroup.Group
	reads.SetLimit(parallelReads)
	for i := range namespace.Variables {
		reads.Go(func() (err error) {
			v := &namespace.Variables[i]
			_, deleting := namespace.Journal.Find(change.Delete(v.Name))
			if v.Listed.Path == "" {
				v.Found, err = r.findUnlisted(ctx, *v, index, deleting)
				return err
			}
			answer, cached := r.known[versionOf(v.Listed)]
			if !cached {
				answer, err = r.nomad.Variable(ctx, v.Namespace, v.Path())
			}
			answers[i], v.Policy = answer, answer.Items[keys.VariableItem]
			v.Found, err = r.findListed(ctx, *v, answer, err, deleting)
			return err
		})
	}
	err := reads.Wait()
	for _, answer := range answers {
		known[versionOf(answer)] = answer
	}
	return err
}

// findListed interprets the answer to a read of a listed variable.
func (r *reader) findListed(ctx context.Context, v mirror.Variable, answer nomad.Variable, err error, deleting bool) (mirror.Finding, error) {
	_, hasItem := answer.Items[keys.VariableItem]
	switch {
	case nomad.IsDenied(err):
		return mirror.Denied, nil
	case err != nil && !errors.Is(err, nomad.ErrNotFound):
		return mirror.Failed, err
	case versionOf(answer) != versionOf(v.Listed):
		return mirror.Outdated, nil
	case hasItem:
		return mirror.Stored, nil
	case deleting:
		return mirror.Deleting, nil
	default:
		return r.findInHistory(ctx, v, mirror.NoItem)
	}
}

// findUnlisted asks for a mirrored variable that the list lacks, since Nomad filters lists by ACL with no sign.
func (r *reader) findUnlisted(ctx context.Context, v mirror.Variable, index uint64, deleting bool) (mirror.Finding, error) {
	if deleting {
		return mirror.Deleting, nil
	}
	switch answer, err := r.nomad.Variable(ctx, v.Namespace, v.Path()); {
	case errors.Is(err, nomad.ErrNotFound):
		return r.findInHistory(ctx, v, mirror.Gone)
	case err != nil && !nomad.IsDenied(err):
		return mirror.Failed, err
	case answer.ModifyIndex > index:
		return mirror.Outdated, nil
	default:
		return mirror.Hidden, nil
	}
}

// findInHistory asks whether `netreap policy` deleted the mirrored version. The mirror
// keeps the finding for good, so a failed read gives Failed. It returns otherwise only if the history says no, or the token may not read it.
func (r *reader) findInHistory(ctx context.Context, v mirror.Variable, otherwise mirror.Finding) (mirror.Finding, error) {
	switch deleted, err := history.Sanctioned(ctx, r.nomad.VariableItems(v.Namespace), v.Path(), v.Mirrored.ModifyIndex); {
	case err != nil && !nomad.IsDenied(err):
		return mirror.Failed, err
	case deleted:
		return mirror.Deleted, nil
	default:
		return otherwise, nil
	}
}
