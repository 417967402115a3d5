package services

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/store"
)

// sweeps is the row after that many, and whether it is still there.
func sweeps(r Row, count int, listing Listing, running ...netip.Addr) (_ Row, kept bool) {
	set := map[netip.Addr]bool{}
	for _, address := range running {
		set[address] = true
	}
	for kept = true; count > 0 && kept; count-- {
		r, kept = r.swept(set, listing)
	}
	return r, kept
}

func TestInvariant8AServiceIsHeldJustWhileItsUsersRun(t *testing.T) {
	user, other, later := netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("10.0.0.2"), netip.MustParseAddr("10.0.0.3")
	row, _ := sweeps(Row{Loaded: true}.withUser(user), 1000, Listing{}, user, other)
	require.True(t, row.held() && row.Loaded, "a program may keep an address for ever")

	blind := row
	for range 1000 {
		blind, _ = blind.swept(nil, Listing{})
	}
	assert.True(t, blind.held(), "the endpoints are not known")
	blink, _ := sweeps(row, 1, Listing{}, other)
	assert.True(t, blink.held(), "a restarting agent lists its endpoints one by one")
	_, kept := sweeps(row, sweepsForUser, Listing{}, other)
	assert.False(t, kept)

	anyone, _ := sweeps(Row{}.withUser(netip.Addr{}), sweepsForUser, Listing{}, user, other)
	anyone, _ = sweeps(anyone, 1000, Listing{}, other, later)
	assert.True(t, anyone.held())
	_, kept = sweeps(anyone, sweepsForUser, Listing{}, later)
	assert.False(t, kept)
}

func TestDoubtsLastWhileNoLeaderHasPutTheAddressBack(t *testing.T) {
	user := netip.MustParseAddr("10.0.0.1")
	row := Row{feed: service.NewFeed([]service.Instance{{Node: "a"}}).Apply("", store.Update{Full: true, Revision: 1})}.withUser(user)
	row, _ = sweeps(row, 1000, Listing{Missing: true}, user)
	row, _ = sweeps(row, sweepsForDoubt-1, Listing{}, user)
	assert.Len(t, row.feed.Instances(), 1)
	row, _ = sweeps(row, 1, Listing{}, user)
	assert.Empty(t, row.feed.Instances())
}
