package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/netreap/netreap/pkg/guard"
	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/policydir"
	"github.com/netreap/netreap/pkg/store"
)

const (
	readsAtOnce = 16
	readTimeout = 10 * time.Second
	// The pauses between looks at missing policies: in their grace period, and when kept.
	graceLook = 250 * time.Millisecond
	keptLook  = 2 * time.Second
)

// removeMissing ends the policies that are certainly gone, and says when to look again.
func (s *session) removeMissing(ctx context.Context, loaded uint64) (time.Duration, error) {
	if !s.ledger.Complete() {
		return 0, nil
	}
	if s.agent.ReadsDirectory && s.adopted && loaded == s.sequence {
		// The directory is confirmed, so what an earlier operator sent by REST can go.
		if err := s.rest.Clear(ctx); err != nil {
			return 0, err
		}
	}
	missing := s.ledger.Missing()
	s.learnWhoDeleted(ctx, missing)
	var due []policydir.Record
	var vanished []guard.Item
	byID := map[string]policydir.Record{}
	for _, record := range missing {
		if s.sanctioned[record.ID] {
			due = append(due, record)
		} else {
			byID[record.ID] = record
			vanished = append(vanished, guard.Item{Name: record.ID, Version: record.Revision})
		}
	}
	readCtx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	_, reviewErr := guard.Confirmations{Store: s.stores.KV, Cluster: s.stores.Cluster}.Review(readCtx, s.log, &s.guard)
	for _, item := range s.guard.Judge(time.Now(), vanished, s.ledger.Beside(missing)-len(due)) {
		due = append(due, byID[item.Name])
	}
	s.Report.Hold(s.guard.Kind, s.guard.Hold())

	kept, err := s.removeIfAbsent(ctx, s.afterAdditions(due, loaded))
	switch err = errors.Join(reviewErr, err); {
	case len(missing) == 0:
		return 0, err
	case kept || s.guard.Hold() != nil:
		return keptLook, err
	}
	return graceLook, err
}

// afterAdditions keeps those of due for which the agent has confirmed all that
// was delivered before, so that renaming a policy leaves no gap.
func (s *session) afterAdditions(due []policydir.Record, loaded uint64) []policydir.Record {
	before := s.dueAfter
	s.dueAfter = make(map[string]uint64, len(due))
	return slices.DeleteFunc(due, func(record policydir.Record) bool {
		s.dueAfter[record.ID] = cmp.Or(before[record.ID], s.sequence)
		return loaded < s.dueAfter[record.ID]
	})
}

// learnWhoDeleted finds the missing policies that `netreap policy` deleted.
func (s *session) learnWhoDeleted(ctx context.Context, missing []policydir.Record) {
	known := s.sanctioned
	s.sanctioned = make(map[string]bool, len(missing))
	unknown := slices.DeleteFunc(slices.Clone(missing), func(record policydir.Record) bool {
		sanctioned, ok := known[record.ID]
		if ok {
			s.sanctioned[record.ID] = sanctioned
		}
		return ok
	})
	answers, errs := readEach(ctx, unknown, func(ctx context.Context, record policydir.Record) (bool, error) {
		return history.Sanctioned(ctx, s.storeOf(record.Source), record.Key, record.Revision)
	})
	for i, record := range unknown {
		// Credentials made for the older Netreap cannot read the history, and then the limit applies.
		if errs[i] != nil && !errors.Is(errs[i], store.ErrDenied) {
			s.log.Warn("Cannot tell who deleted a policy, so the limit on removals applies", "key", record.Key, "error", errs[i])
		}
		s.sanctioned[record.ID] = answers[i]
	}
}

// removeIfAbsent takes the second look, by a direct read: a list may have been filtered by ACL.
func (s *session) removeIfAbsent(ctx context.Context, due []policydir.Record) (kept bool, failed error) {
	entries, errs := readEach(ctx, due, func(ctx context.Context, record policydir.Record) (store.Entry, error) {
		source, key := ledger.Origin(record.ID, s.sources)
		index := slices.IndexFunc(s.sources, func(s ledger.Source) bool { return s.Name == source })
		if index < 0 || !strings.HasPrefix(key, s.sources[index].Prefix) {
			return store.Entry{}, fmt.Errorf("%w: its source is no longer in use", store.ErrNotFound)
		}
		entry, err := s.storeOf(source).Get(ctx, key)
		if _, isPolicy := s.sources[index].Identify(entry); err == nil && !isPolicy {
			err = fmt.Errorf("%w: the key is now a folder", store.ErrNotFound)
		}
		return entry, err
	})
	for i, record := range due {
		switch err := errs[i]; {
		case errors.Is(err, store.ErrNotFound):
			s.log.Info("Removing a policy", "key", record.Key, "revision", record.Revision, "evidence", err, "by_netreap_policy", s.sanctioned[record.ID])
			s.remove(record.ID)
		case errors.Is(err, store.ErrDenied):
			s.log.Error("A policy is hidden from the credentials, and stays in force", "key", record.Key, "error", err)
			s.dirty = s.ledger.Keep(record, "the credentials may no longer read it") || s.dirty
			kept = true
		case err != nil:
			failed = fmt.Errorf("checking that %q is gone: %w", record.Key, err)
		default:
			s.log.Debug("A missing policy is back, and the watch will bring it", "key", record.Key, "revision", entries[i].Revision)
		}
	}
	return kept, failed
}

// readEach reads for many records at once, and gives up on the rest when the store stops answering.
func readEach[T any](ctx context.Context, records []policydir.Record, read func(context.Context, policydir.Record) (T, error)) ([]T, []error) {
	values, errs := make([]T, len(records)), make([]error, len(records))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readsAtOnce)
	for i, record := range records {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, readTimeout)
			defer cancel()
			values[i], errs[i] = read(ctx, record)
			return ctx.Err()
		})
	}
	_ = group.Wait()
	return values, errs
}
