package ipam

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/store"
)

var (
	// ErrExhausted means that a pool has no free range.
	ErrExhausted = errors.New("the pool is exhausted")
	// ErrPool means that the pool asked for is missing, malformed or at odds with the cluster's.
	ErrPool = errors.New("wrong pool")
)

// spread is how many free ranges a claim chooses among once it has lost a race.
const spread = 1024

// Take returns the node's claim, with a range of each family in pools, or of
// each that the cluster has a pool for if pools is empty. What a pool leaves
// zero is the cluster's. A node keeps the range that it has claimed, or else
// the one that its agent runs with, if that is no other node's.
func Take(ctx context.Context, r store.Reader, w store.Writer, cluster keys.Cluster, node string, pools map[Family]Pool) (Claim, error) {
	for choices := 1; ; choices = spread {
		s, err := Read(ctx, r, cluster)
		if err != nil {
			return Claim{}, err
		}
		claim, t, err := s.plan(node, pools, choices)
		if err == nil {
			err = s.save(ctx, w, t, claim)
		}
		if !errors.Is(err, store.ErrConflict) {
			return claim, err
		}
	}
}

// plan returns the claim as it should be, and the writes to the pools that it rests on.
func (s *State) plan(node string, pools map[Family]Pool, choices int) (Claim, transaction, error) {
	var t transaction
	claim, uses := s.claimOf(node), s.uses()
	claim.Gone = time.Time{}
	if len(pools) == 0 {
		pools = s.Pools
	}
	for _, family := range slices.Sorted(maps.Keys(pools)) {
		pool, err := pools[family].over(s.Pools[family], family)
		if err != nil {
			return claim, t, fmt.Errorf("%w: %w", ErrPool, err)
		}
		if pool != s.Pools[family] {
			value, err := json.Marshal(pool)
			if err != nil {
				return claim, t, err
			}
			t.put(s.cluster.Ranges()+"pools/"+string(family), s.poolRevisions[family], value)
		}
		mine := claim.of(family)
		if !mine.IsValid() {
			*mine = s.adoptable(node, family, uses)
		}
		if mine.IsValid() {
			continue
		}
		free := pool.free(uses, choices)
		if len(free) == 0 {
			return claim, t, fmt.Errorf("%w: every /%d in %s is claimed, in use or in quarantine: widen --%s-pool, or see `netreap ipam list`",
				ErrExhausted, pool.MaskSize, pool.CIDR, family)
		}
		*mine = free[rand.IntN(len(free))]
	}
	if len(claim.Ranges()) == 0 {
		return claim, t, fmt.Errorf("%w: cluster %q has no pool yet: give --ipv4-pool or --ipv6-pool", ErrPool, s.cluster)
	}
	return claim, t, nil
}
