package addresses

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/service"
)

func named(n int) service.Name { return service.Name{Namespace: "shop", Service: fmt.Sprint("s", n)} }

func newCluster(cidr string, services int) Cluster {
	c := Cluster{
		CIDR: netip.MustParsePrefix(cidr), Stored: map[service.Name]service.Address{}, InUse: map[service.Name]bool{},
		Remembered: func(service.Name) netip.Addr { return netip.Addr{} }, Quarantine: time.Hour, Now: time.Unix(1e9, 0),
	}
	for n := range services {
		c.InUse[named(n)] = true
	}
	return c
}

func (c Cluster) step() Plan {
	p := Decide(c)
	maps.Copy(c.Stored, p.Put)
	for _, name := range p.Delete {
		delete(c.Stored, name)
	}
	return p
}

// Services come and go at random in a small range, with leaders that are sometimes away for long.
func TestAnAddressIsUniqueLastsAndWaitsOutItsQuarantine(t *testing.T) {
	random, c := rand.New(rand.NewPCG(1, 2)), newCluster("10.127.0.0/29", 0)
	owner, lastGiven, reused := map[netip.Addr]service.Name{}, map[netip.Addr]time.Time{}, 0
	for range 5000 {
		if name := named(random.IntN(30)); random.IntN(6) == 0 {
			c.InUse[name] = true
		} else {
			delete(c.InUse, name)
		}
		c.Now = c.Now.Add(time.Duration(random.ExpFloat64() * float64(30*time.Minute)))
		before := maps.Clone(c.Stored)
		for _, record := range before {
			if !record.Retired {
				lastGiven[record.Address] = c.Now
			}
		}
		c.step()
		seen := map[netip.Addr]bool{}
		for name, record := range c.Stored {
			require.False(t, seen[record.Address])
			require.Regexp(t, `^10\.127\.0\.[1-6]$`, record.Address.String())
			if old, had := before[name]; had {
				require.Equal(t, old.Address, record.Address)
			} else if other, used := owner[record.Address]; used && other != name {
				require.GreaterOrEqual(t, c.Now.Sub(lastGiven[record.Address]), c.Quarantine)
				reused++
			}
			require.Equal(t, c.InUse[name], record.IdleSince.IsZero())
			seen[record.Address], owner[record.Address] = true, name
		}
	}
	assert.Greater(t, reused, 20)
}

func TestARangeThatIsUsedUpOrOverlaps(t *testing.T) {
	c := newCluster("10.127.0.0/30", 3)
	assert.Contains(t, c.step().Problem.Cause, "used up")
	require.Len(t, c.Stored, 2)
	first := maps.Clone(c.Stored)

	c.CIDR, c.Taken = netip.MustParsePrefix("10.128.0.0/16"), map[netip.Prefix]string{netip.MustParsePrefix("10.128.3.0/24"): "the range of node a"}
	assert.Contains(t, c.step().Problem.Cause, "10.128.3.0/24, the range of node a")
	assert.Equal(t, first, c.Stored)

	c.CIDR = netip.MustParsePrefix("10.126.0.0/16")
	assert.Zero(t, c.step().Problem)
	assert.Subset(t, c.Stored, first)
	assert.Len(t, c.Stored, 3)
	assert.Empty(t, c.step().Put, "at rest, no writes")

	c.Taken[netip.MustParsePrefix("10.127.0.0/24")] = "the range of a new node"
	c.step()
	for _, record := range c.Stored {
		assert.True(t, c.CIDR.Contains(record.Address), "an address that is in a node's way moves")
	}
}

func TestAddressesOutlastAWipe(t *testing.T) {
	c := newCluster("10.127.0.0/24", 0)
	// In this order, some do not get the address that their hash names.
	for n := 200; n > 0; n-- {
		c.InUse[named(n)] = true
		c.step()
	}
	before := maps.Clone(c.Stored)
	c.InUse[named(0)] = true
	clear(c.Stored)
	c.Remembered = func(name service.Name) netip.Addr { return before[name].Address }
	c.step()
	assert.Subset(t, c.Stored, before)
}

func TestCheckCIDR(t *testing.T) {
	for _, text := range []string{"", "10.127.0.0", "10.127.0.1/16", "fd00::/112", "10.0.0.0/7", "10.0.0.0/31", "127.0.0.0/16", "169.254.0.0/16", "224.0.0.0/16"} {
		_, err := CheckCIDR(text)
		assert.ErrorContains(t, err, "--service-cidr", text)
	}
}
