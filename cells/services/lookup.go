package services

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/service/resolver"
)

const (
	// lookupWait is how long a look-up waits for the kvstore and the agent.
	lookupWait = 3 * time.Second
	// mostFollowed and mostWaiting bound what a workload's look-ups can make the node do.
	mostFollowed = 2000
	mostWaiting  = 1000
)

var errBusy = errors.New("too many look-ups wait")

// catalogue is the resolver's view of the Services.
type catalogue struct{ *Services }

func (c catalogue) Exists(ctx context.Context, name service.Name) error {
	_, err := c.listing(ctx, name)
	return err
}

func (c catalogue) listing(ctx context.Context, name service.Name) (Listing, error) {
	listing, found := c.in.Directory.find(name)
	if !found {
		if err := c.wait(ctx, func(ctx context.Context) error { _, _, err := c.in.Directory.read.Await(ctx); return err }); err != nil {
			return listing, err
		}
		listing, found = c.in.Directory.find(name)
	}
	if !found || listing.Record.Retired {
		return listing, resolver.ErrNoService
	}
	return listing, nil
}

func (c catalogue) Find(ctx context.Context, name service.Name) (service.Service, error) {
	return c.get(ctx, name, nil)
}

func (c catalogue) Use(ctx context.Context, name service.Name, user netip.Addr) (service.Service, error) {
	return c.get(ctx, name, &user)
}

// get waits until the service's instances are known, and with a user also until the agent balances it.
// It does not write to the table if the same user has asked since the last sweep.
func (c catalogue) get(ctx context.Context, name service.Name, user *netip.Addr) (service.Service, error) {
	listing, err := c.listing(ctx, name)
	if err != nil {
		return service.Service{}, err
	}
	row, _, found := c.table.Get(c.in.DB.ReadTxn(), rowByName.Query(name))
	if !found || !row.knows(user) {
		if row, err = c.ask(listing, user); err != nil {
			return service.Service{}, err
		}
	}
	good := func(r *Row) bool {
		return r.ready() && r.Address == listing.Record.Address && (user == nil || r.Loaded || len(r.Ports) == 0)
	}
	if good(row) {
		return row.Service, nil
	}
	err = c.wait(ctx, func(ctx context.Context) error {
		for {
			now, _, changed, found := c.table.GetWatch(c.in.DB.ReadTxn(), rowByName.Query(name))
			if found && good(now) {
				row = now
				return nil
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	})
	return row.Service, err
}

func (r *Row) knows(user *netip.Addr) bool {
	if user == nil {
		return r.unasked == 0
	}
	missed, known := r.users[*user]
	return known && missed == 0 && r.unasked == 0
}

// ask notes a look-up, and starts to follow the service if need be.
func (c catalogue) ask(listing Listing, user *netip.Addr) (*Row, error) {
	txn := c.in.DB.WriteTxn(c.table)
	defer txn.Commit()
	row := Row{Service: service.Service{Name: listing.Name, Address: listing.Record.Address}}
	if old, _, found := c.table.Get(txn, rowByName.Query(listing.Name)); found {
		row = *old
	} else if c.table.NumObjects(txn) >= mostFollowed {
		p := service.Problem{
			Kind: service.ProblemNode, Subject: "its services", Cause: fmt.Sprintf("it follows %d, which is the limit, so look-ups of others fail", mostFollowed),
			Remedy: "find the workload that looks up so many with `netreap tables services`, and stop it",
		}
		c.setProblems("limit", p)
		return nil, p
	}
	if row.unasked = 0; user != nil {
		row = row.withUser(*user)
	}
	_, _, err := c.table.Insert(txn, &row)
	return &row, err
}

func (c catalogue) wait(ctx context.Context, until func(context.Context) error) error {
	defer c.waiting.Add(-1)
	if c.waiting.Add(1) > mostWaiting {
		return errBusy
	}
	ctx, cancel := context.WithTimeout(ctx, lookupWait)
	defer cancel()
	return until(ctx)
}

// heldElsewhere is another node's list of the services that work there, as it was read at some time.
type heldElsewhere struct {
	names []service.Name
	at    time.Time
}

// WorksOn reads a node's list at most once a second. Its operator is away, so the list does not change.
func (c catalogue) WorksOn(ctx context.Context, node string, name service.Name) bool {
	c.elsewhereMu.Lock()
	defer c.elsewhereMu.Unlock()
	held := c.elsewhere[node]
	if stores, connected, _ := c.in.Stores.Get(); connected && time.Since(held.at) > time.Second {
		ctx, cancel := context.WithTimeout(ctx, lookupWait/6)
		defer cancel()
		var names []service.Name
		if entry, err := stores.KV.Get(ctx, service.Keys(stores.Cluster).Held(node)); err == nil {
			_ = json.Unmarshal(entry.Value, &names) // An unreadable list counts as empty.
		}
		held = heldElsewhere{names, time.Now()}
		c.elsewhere[node] = held
	}
	return slices.Contains(held.names, name)
}
