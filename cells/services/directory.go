package services

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"
	"github.com/cilium/statedb"
	"github.com/cilium/statedb/index"

	"github.com/netreap/netreap/cells/features"
	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/cells/kvstore"
	"github.com/netreap/netreap/pkg/latest"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/store"
)

// missingFor is how long an address that the kvstore lacks is kept. It counts only while the kvstore has a leader's Range.
const missingFor = 5 * time.Minute

// Listing is a service's name and address.
type Listing struct {
	service.Name
	Record service.Address
	// Missing says that the kvstore lacks it, and was not seen to delete it. After a wipe or a restore the leader puts it back.
	Missing bool
}

// TableHeader implements statedb.TableWritable.
func (*Listing) TableHeader() []string { return []string{"Name", "Address", "Retired", "Missing"} }

// TableRow implements statedb.TableWritable.
func (l *Listing) TableRow() []string {
	return []string{l.String(), l.Record.Address.String(), strconv.FormatBool(l.Record.Retired), strconv.FormatBool(l.Missing)}
}

func nameKey(n service.Name) index.Key { return index.String(n.Namespace + "/" + n.Service) }

var (
	listingByName = statedb.Index[*Listing, service.Name]{
		Name: "name", Unique: true, FromKey: nameKey,
		FromObject: func(l *Listing) index.KeySet { return index.NewKeySet(nameKey(l.Name)) },
	}
	listingByAddress = statedb.Index[*Listing, netip.Addr]{
		Name: "address", FromKey: index.NetIPAddr,
		FromObject: func(l *Listing) index.KeySet { return index.NewKeySet(index.NetIPAddr(l.Record.Address)) },
	}
)

// Directory has the address of every service. It changes only when a service is new, or loses its last instance.
type Directory struct {
	db    *statedb.DB
	table statedb.RWTable[*Listing]
	// read is set once the kvstore has answered. led is set while the kvstore has a leader's Range.
	// It holds the time from which missingFor counts: that of the last full list, deletion, or write of the Range.
	read latest.Value[struct{}]
	led  latest.Value[time.Time]
}

func newDirectory(on features.Config, db *statedb.DB, stores *kvstore.Stores, log *slog.Logger, jobs job.Group) (d *Directory, err error) {
	d = &Directory{db: db}
	if !on.Services {
		return d, nil
	}
	if d.table, err = statedb.NewTable(db, "service-addresses", listingByName, listingByAddress); err != nil {
		return nil, err
	}
	jobs.Add(loop.Job("directory", log, func(ctx context.Context, health cell.Health) error {
		return stores.Follow(ctx, func(ctx context.Context, stores kvstore.Connection) error {
			keys := service.Keys(stores.Cluster)
			defer d.led.Clear()
			return stores.KV.Watch(ctx, keys.Addresses(), func(update store.Update) {
				d.apply(keys, update)
				health.OK("Watching")
			})
		})
	}), job.OneShot("forget", func(ctx context.Context, _ cell.Health) error {
		for pause.For(ctx, missingFor/5) {
			if since, led, _ := d.led.Get(); led && time.Since(since) > missingFor {
				d.forgetMissing()
			}
		}
		return nil
	}))
	return d, nil
}

// Address is unset for a service that this operator has never heard of.
func (d *Directory) Address(name service.Name) netip.Addr {
	listing, _ := d.find(name)
	return listing.Record.Address
}

func (d *Directory) find(name service.Name) (Listing, bool) {
	listing, _, found := d.table.Get(d.db.ReadTxn(), listingByName.Query(name))
	if !found {
		return Listing{}, false
	}
	return *listing, true
}

// apply takes a step of the watch. It ignores the errors of Insert and Delete, which fail only in a transaction that does not hold the table.
func (d *Directory) apply(keys service.Keys, update store.Update) {
	txn := d.db.WriteTxn(d.table)
	if update.Full {
		d.led.Clear()
		for listing := range d.table.All(txn) {
			_, _, _ = d.table.Insert(txn, &Listing{Name: listing.Name, Record: listing.Record, Missing: true})
		}
	}
	for _, key := range update.Deleted {
		// The leader deletes an address only when it has been retired. Anything else is an accident.
		name, _, _ := service.NameIn(keys.Addresses(), key)
		if listing, _, found := d.table.Get(txn, listingByName.Query(name)); found && listing.Record.Retired {
			_, _, _ = d.table.Delete(txn, listing)
		} else if found {
			_, _, _ = d.table.Insert(txn, &Listing{Name: name, Record: listing.Record, Missing: true})
		}
	}
	if len(update.Deleted) > 0 {
		if _, led, _ := d.led.Get(); led && !slices.Contains(update.Deleted, keys.Range()) {
			d.led.Set(time.Now())
		} else {
			d.led.Clear()
		}
	}
	for _, entry := range update.Entries {
		var record service.Address
		name, rest, named := service.NameIn(keys.Addresses(), entry.Key)
		if entry.Key == keys.Range() {
			d.led.Set(time.Now())
		} else if named && rest == "" && json.Unmarshal(entry.Value, &record) == nil && record.Address.Is4() {
			d.insert(txn, &Listing{Name: name, Record: record})
		}
	}
	txn.Commit()
	d.read.Set(struct{}{})
}

// insert takes the address from any other service: the agent would refuse a file that has it twice.
func (d *Directory) insert(txn statedb.WriteTxn, listing *Listing) {
	for other := range d.table.List(txn, listingByAddress.Query(listing.Record.Address)) {
		_, _, _ = d.table.Delete(txn, other)
	}
	_, _, _ = d.table.Insert(txn, listing)
}

// remember adds what an earlier operator knew, where the kvstore has not said otherwise.
func (d *Directory) remember(known []service.Service) {
	txn := d.db.WriteTxn(d.table)
	defer txn.Commit()
	for _, s := range known {
		_, _, named := d.table.Get(txn, listingByName.Query(s.Name))
		if _, _, taken := d.table.Get(txn, listingByAddress.Query(s.Address)); !named && !taken {
			d.insert(txn, &Listing{Name: s.Name, Record: service.Address{Address: s.Address}, Missing: true})
		}
	}
}

func (d *Directory) forgetMissing() {
	txn := d.db.WriteTxn(d.table)
	defer txn.Commit()
	for listing := range d.table.All(txn) {
		if listing.Missing {
			_, _, _ = d.table.Delete(txn, listing)
		}
	}
}
