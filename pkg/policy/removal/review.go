package removal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/netreap/netreap/pkg/guard"
	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/store"
)

const (
	readsAtOnce = 16
	readTimeout = 10 * time.Second
)

// ErrOvertaken means that the store has moved on, and its watch will say how.
var ErrOvertaken = errors.New("a missing policy has been written again")

// NewGuard returns the limit on policies that vanish with no record of their deletion.
func NewGuard() *guard.Guard {
	return &guard.Guard{Kind: "policies", Limit: guard.Limit{Count: 10, Percent: 50}, Grace: time.Second, Quiet: time.Second, Memory: 5 * time.Minute}
}

// Stroke is one update of a source in which policies went missing.
type Stroke struct {
	// Watched and Emptied are as in Facts.
	Watched, Emptied bool
}

// Loss is a missing policy, which has no Rules if the node refused it. It keeps what reviews have learnt.
type Loss struct {
	policy.Record
	// Stroke is shared with the policies that went in the same update.
	Stroke *Stroke
	// From is its source's store, or nil if no source in use could hold its key.
	From store.Getter
	// Seen is the revision up to which its source has been watched.
	Seen  uint64
	Store Store
	// Renamed and HeldBefore are as in Facts.
	Renamed, HeldBefore bool

	// Decision and Reason are those of the last review that succeeded.
	Decision Decision
	Reason   string
	// Held says that it waits for `netreap confirm`.
	Held bool

	key Key
	// answered says that the history has told whether the deletion is recorded. A failed or denied read has not.
	answered, recorded bool
	// denied says that the credentials could not read its history.
	denied bool
}

// Review finds out what it can of each loss, and returns those that go now.
// total counts the policies in force from their sources. With an error nothing
// goes, since what one change deleted must go together.
func Review(ctx context.Context, now time.Time, losses []*Loss, total int, g *guard.Guard) (due []*Loss, err error) {
	if err := readHistories(ctx, losses); err != nil {
		g.Interrupt()
		return nil, err
	}
	// A hold may last for days, so those keys are read again only once it is released.
	if err := readEach(ctx, slices.DeleteFunc(slices.Clone(losses), func(l *Loss) bool { return g.Holds(l.item()) && !l.recorded }), (*Loss).readKey); err != nil {
		return nil, err
	}
	together := map[*Stroke]int{}
	for _, l := range losses {
		if !l.recorded {
			together[l.Stroke]++
		}
	}
	guarded := map[guard.Item]*Loss{}
	var items []guard.Item
	for _, l := range losses {
		l.Decision, l.Reason = Decide(Facts{
			Key: l.key, Recorded: l.recorded, Moved: l.From == nil, Store: l.Store, Renamed: l.Renamed, HeldBefore: l.HeldBefore,
			Watched: l.Stroke.Watched, Emptied: l.Stroke.Emptied, Together: together[l.Stroke],
		})
		switch l.Decision {
		case Remove:
			due = append(due, l)
		case Count, Hold:
			guarded[l.item()], items = l, append(items, l.item())
		}
	}
	g.Discount(len(due))
	g.Suspect = func(item guard.Item) bool { return guarded[item].Decision == Hold }
	for _, item := range g.Judge(now, items, total-len(due)) {
		due = append(due, guarded[item])
	}
	g.Suspect = nil
	for _, l := range losses {
		l.Held = g.Holds(l.item())
	}
	return due, nil
}

func (l *Loss) item() guard.Item { return guard.Item{Name: l.ID, Version: l.Revision} }

// readHistories reads the history of each loss. Of those that were denied before it
// tries one first, and the others only if the credentials may now read that one.
func readHistories(ctx context.Context, losses []*Loss) error {
	wasDenied := func(l *Loss) bool { return l.denied }
	if i := slices.IndexFunc(losses, wasDenied); i >= 0 {
		if err := readEach(ctx, losses[i:i+1], (*Loss).readHistory); err != nil {
			return err
		}
		if losses[i].denied {
			losses = slices.DeleteFunc(slices.Clone(losses), wasDenied)
		}
	}
	return readEach(ctx, losses, (*Loss).readHistory)
}

func (l *Loss) readHistory(ctx context.Context) error {
	if l.answered || l.From == nil {
		return nil
	}
	log, _, err := history.Read(ctx, l.From, l.Key)
	switch l.denied = errors.Is(err, store.ErrDenied); {
	case l.denied:
		// Credentials made for the older Netreap cannot read it. For now, the deletion counts as another tool's.
		return nil
	case err != nil && !errors.Is(err, history.ErrCorrupt):
		return fmt.Errorf("finding out who deleted a policy: %w", err)
	}
	l.answered = true
	// The policy may have been written and deleted again since, so any record of this version's end counts.
	// A version that was found in the agent has no revision to match, so only the newest record counts for it.
	if l.Revision == 0 {
		log = log[max(0, len(log)-1):]
	}
	l.recorded = log.RecordsDeletion(l.Revision)
	return nil
}

func (l *Loss) readKey(ctx context.Context) error {
	if l.From == nil {
		return nil
	}
	switch entry, err := l.From.Get(ctx, l.Key); {
	case errors.Is(err, store.ErrNotFound):
		l.key = Absent
	case errors.Is(err, store.ErrDenied):
		l.key = Hidden
	case err != nil:
		return fmt.Errorf("checking that %q is gone: %w", l.Key, err)
	case entry.Revision > l.Seen:
		return ErrOvertaken
	case len(entry.Value) == 0 && l.Key[len(l.Key)-1] == '/':
		l.key = Absent // The key is now a folder.
	default:
		l.key = Present
	}
	return nil
}

// readEach reads for many losses at once, and stops at the first failure.
func readEach(ctx context.Context, losses []*Loss, read func(*Loss, context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readsAtOnce)
	for _, l := range losses {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, readTimeout)
			defer cancel()
			return read(l, ctx)
		})
	}
	return group.Wait()
}
