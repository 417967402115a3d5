//go:build faults

package faults

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

const nodeCount = 2

// step is one fault, with all that the seed decides about it.
type step struct {
	kind kind
	node int
	// delay is from the round's start, and length is for a fault that lasts.
	delay, length time.Duration
	// abrupt chooses SIGKILL over SIGTERM.
	abrupt bool
}

func (s step) String() string {
	if s.kind.onNode {
		return fmt.Sprintf("%s(node%d)", s.kind.name, s.node+1)
	}
	return s.kind.name
}

// claims are what no other step of its round may use.
func (s step) claims() []string {
	claims := []string{s.String()}
	for _, claim := range s.kind.claims {
		claims = append(claims, strings.ReplaceAll(claim, "NODE", fmt.Sprint(s.node)))
	}
	return claims
}

// startsClientWithoutServers says whether s restarts a Nomad client that the other step cuts off.
// Nomad itself then fails that client's allocations: see docs/faults.md.
func (s step) startsClientWithoutServers(other step) bool {
	return s.kind.name == clientRestart && other.kind.hidesNomad && (!other.kind.onNode || other.node == s.node)
}

// round is faults that overlap. The cluster must converge after each round.
type round []step

func (r round) has(name string) bool {
	return slices.ContainsFunc(r, func(s step) bool { return s.kind.name == name })
}

func (r round) admits(next step) bool {
	return !slices.ContainsFunc(r, func(s step) bool {
		return s.kind.alone || next.kind.alone || s.startsClientWithoutServers(next) || next.startsClientWithoutServers(s) ||
			slices.ContainsFunc(s.claims(), func(claim string) bool { return slices.Contains(next.claims(), claim) })
	})
}

// plan deals count faults from shuffled decks of all kinds, so that none comes
// twice before each has come once. Rounds take their sizes from sizes, in turn.
func plan(seed uint64, kinds []kind, count int, sizes []int) (rounds []round) {
	random := rand.New(rand.NewPCG(seed, 0))
	var deck []step
	for len(deck) < count {
		for _, i := range random.Perm(len(kinds)) {
			s := step{
				kind: kinds[i], node: random.IntN(nodeCount), abrupt: random.IntN(2) == 0,
				delay:  time.Duration(random.Int64N(int64(time.Second))),
				length: 2*time.Second + time.Duration(random.Int64N(int64(4*time.Second))),
			}
			if random.IntN(8) == 0 {
				// Longer than a lease, a watch's silence, and housekeeping's grace.
				s.length = 18 * time.Second
			}
			deck = append(deck, s)
		}
	}
	for deck = deck[:count]; len(deck) > 0; {
		var next round
		var rest []step
		for _, s := range deck {
			if len(next) < sizes[len(rounds)%len(sizes)] && next.admits(s) {
				next = append(next, s)
			} else {
				rest = append(rest, s)
			}
		}
		rounds, deck = append(rounds, next), rest
	}
	return rounds
}
