package services

import (
	"fmt"
	"maps"
	"net/netip"
	"strconv"

	"github.com/cilium/statedb"
	"github.com/cilium/statedb/index"

	"github.com/netreap/netreap/pkg/service"
)

// Row is a service that this node follows. The agent holds it while it has users.
type Row struct {
	service.Service
	// Loaded says that the agent was seen to balance its address.
	Loaded bool

	feed service.Feed
	// users are the workloads that have looked it up, each with the number of sweeps that have not found it.
	// The zero address stands for any that runs at the next few sweeps.
	users map[netip.Addr]int
	// unasked and doubted count the sweeps since the last look-up, and since the feed began to have doubts.
	unasked, doubted int
}

func (r *Row) held() bool { return len(r.users) > 0 }

// ready says whether there is anything to go by: the kvstore's answer, or what an earlier operator knew.
func (r *Row) ready() bool { return r.feed.Read || len(r.Ports) > 0 }

// withUser returns the row with that user added. It copies the map, since readers of the table may hold the old one.
func (r Row) withUser(user netip.Addr) Row {
	users := map[netip.Addr]int{}
	maps.Copy(users, r.users)
	users[user] = 0
	r.users = users
	return r
}

// assembled brings the row's Service in line with its feed and its listing.
func (r Row) assembled(listing Listing) Row {
	ports := r.Ports
	if len(ports) == 0 && r.feed.Read {
		ports = listing.Record.Ports
	}
	next := service.Assemble(r.Name, listing.Record.Address, ports, r.feed.Instances())
	r.Loaded = r.Loaded && next.Address == r.Address && len(r.Ports) > 0
	r.Service = next
	return r
}

// TableHeader implements statedb.TableWritable.
func (*Row) TableHeader() []string {
	return []string{"Name", "Address", "Ports", "Instances", "Healthy", "Users", "Loaded"}
}

// TableRow implements statedb.TableWritable.
func (r *Row) TableRow() []string {
	return []string{
		r.String(), r.Address.String(), fmt.Sprint(r.Ports), strconv.Itoa(len(r.Instances)), strconv.Itoa(len(r.Healthy())),
		strconv.Itoa(len(r.users)), strconv.FormatBool(r.Loaded),
	}
}

var rowByName = statedb.Index[*Row, service.Name]{
	Name: "name", Unique: true, FromKey: nameKey,
	FromObject: func(r *Row) index.KeySet { return index.NewKeySet(nameKey(r.Name)) },
}

// change replaces a row, if there is one.
func (s *Services) change(name service.Name, edit func(Row) Row) {
	txn := s.in.DB.WriteTxn(s.table)
	defer txn.Commit()
	if old, _, found := s.table.Get(txn, rowByName.Query(name)); found {
		// Insert and Delete fail only in a transaction that does not hold the table.
		_, _, _ = s.table.Insert(txn, new(edit(*old)))
	}
}

// changeAll lets edit return the same row, another, or nil to remove it.
func (s *Services) changeAll(edit func(*Row) *Row) {
	txn := s.in.DB.WriteTxn(s.table)
	defer txn.Commit()
	for old := range s.table.All(txn) {
		if next := edit(old); next == nil {
			_, _, _ = s.table.Delete(txn, old)
		} else if next != old {
			_, _, _ = s.table.Insert(txn, next)
		}
	}
}

// NoteNames has note told of the addresses of the outside names that workloads look up. Call it before the cells start.
func (s *Services) NoteNames(note func(asker, address netip.Addr, name string)) {
	s.resolver.Answered = note
}

// Targets returns a function that gives the instances behind an address, and says whether that is a service's.
func (s *Services) Targets() func(netip.AddrPort) ([]netip.AddrPort, bool) {
	instances := map[netip.Addr][]service.Instance{}
	if txn := s.in.DB.ReadTxn(); s.table != nil {
		for listing := range s.in.Directory.table.All(txn) {
			instances[listing.Record.Address] = nil
		}
		for row := range s.table.All(txn) {
			instances[row.Address] = row.Instances
		}
	}
	return func(address netip.AddrPort) (targets []netip.AddrPort, isService bool) {
		all, isService := instances[address.Addr()]
		for _, i := range all {
			if i.FrontPort() == address.Port() && i.Health == service.Healthy {
				targets = append(targets, i.Target())
			}
		}
		return targets, isService
	}
}
