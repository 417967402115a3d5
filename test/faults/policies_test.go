//go:build faults

package faults

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/store"
)

const (
	prefix = keys.Policies + "/"
	// standing begins the name of every policy that is never meant to go.
	standing = "standing/"
	fragile  = standing + "fragile"
	// spanning begins the name of every policy that a fault may write with `netreap policy apply`.
	spanning = "spanning/"

	// Each policy opens a port of its own on web, so that a probe tells whether it is in force.
	friendPort, guestPort, fragilePort, renamedPort, burstPort uint16 = 8080, 8081, 8082, 8083, 8999
	worldPort, firstToggled, firstFiller, firstMarker          uint16 = 8084, 9000, 9100, 20000
	firstDenied, firstAllowed, unrelatedPort, firstCrowd       uint16 = 9200, 9210, 9220, 9300

	// The fillers make a wiped prefix exceed the limit on removals.
	toggled, fillers = 6, 16
	churnInterval    = 400 * time.Millisecond
)

func job(id string) string    { return fmt.Sprintf(`{"matchLabels": {"netreap:nomad.job_id": %q}}`, id) }
func role(name string) string { return fmt.Sprintf(`{"matchLabels": {"nomad:role": %q}}`, name) }

func allow(subject, peer string, port uint16) string {
	return fmt.Sprintf(`[{"endpointSelector": %s, "ingress": [{"fromEndpoints": [%s], "toPorts": [{"ports": [{"port": "%d", "protocol": "TCP"}]}]}]}]`,
		subject, peer, port)
}

// policies is what the store should hold. It changes all the time, and never the standing verdicts.
type policies struct {
	store plainStore

	// mu is held while the store is written, and by a fault that needs it left alone.
	mu     sync.Mutex
	random *rand.Rand
	// open says which of the toggled policies exist.
	open [toggled]bool
	// marker counts the rewrites of web's policy, and renaming the new names of another.
	marker, renaming uint16
	// bad cuts the fragile policy in half.
	bad bool
	// side, 0 or 1, says which policy of each spanning pair has which rule.
	side uint16
	// applying leaves the spanning policies, and the journal of changes, to `netreap policy`.
	applying bool
	// extra is the policies of the fault at hand.
	extra map[string]string
	// resting stops the churn.
	resting bool
}

// spanning is pairs of policies that cover two ports between them. With one of each side, a port is left out.
func (p *policies) spanning() map[string]string {
	deny := func(port uint16) string {
		return strings.Replace(allow(job("db"), job("friend"), port), `"ingress"`, `"ingressDeny"`, 1)
	}
	return map[string]string{
		spanning + "a-deny":  deny(firstDenied + p.side),
		spanning + "z-deny":  deny(firstDenied + 1 - p.side),
		spanning + "a-allow": allow(job("web"), job("friend"), firstAllowed+p.side),
		spanning + "z-allow": allow(job("web"), job("friend"), firstAllowed+1-p.side),
	}
}

// spare is the policies that no standing probe relies on.
func (p *policies) spare() map[string]string {
	spare := map[string]string{}
	for i := range uint16(fillers) {
		spare[fmt.Sprint("filler-", i)] = allow(job("web"), job("friend"), firstFiller+i)
	}
	for i := range uint16(toggled) {
		if p.open[i] {
			spare[fmt.Sprint("toggled-", i)] = allow(job("web"), job("friend"), firstToggled+i)
		}
	}
	return spare
}

func (p *policies) wanted() map[string]string {
	want := map[string]string{
		// This one is rewritten at each change of the marker, while probes rely on it.
		standing + "web": fmt.Sprintf(`[{"endpointSelector": %s, "ingress": [
			{"fromEndpoints": [%s], "toPorts": [{"ports": [{"port": "%d", "protocol": "TCP"}]}]},
			{"fromEntities": ["world"], "toPorts": [{"ports": [{"port": "%d", "protocol": "TCP"}, {"port": "%d", "protocol": "TCP"}]}]}]}]`,
			job("web"), job("friend"), friendPort, worldPort, firstMarker+p.marker),
		standing + "db": fmt.Sprintf(`[{"endpointSelector": %s, "ingress": [{"fromEntities": ["all"]}], "ingressDeny": [{"fromEndpoints": [%s]}]}]`,
			job("db"), job("stranger")),
		standing + "from-guests":           allow(job("web"), role("guest"), guestPort),
		standing + "to-guests":             allow(role("guest"), job("friend"), friendPort),
		fragile:                            allow(job("web"), job("friend"), fragilePort),
		fmt.Sprint("renamed-", p.renaming): allow(job("web"), job("friend"), renamedPort),
	}
	if p.bad {
		want[fragile] = want[fragile][:len(want[fragile])/2]
	}
	maps.Copy(want, p.spare())
	maps.Copy(want, p.extra)
	if !p.applying {
		maps.Copy(want, p.spanning())
	}
	return want
}

// change applies edit, and makes the store hold what is wanted. After a failure, a later call does.
func (p *policies) change(ctx context.Context, edit func()) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	edit()
	return p.write(ctx, p.wanted())
}

func (p *policies) write(ctx context.Context, want map[string]string) error {
	stored, err := p.store.list(ctx, prefix)
	if err != nil {
		return err
	}
	var ops []store.Op
	for _, entry := range stored {
		name := entry.Key[len(prefix):]
		if p.applying && (name == "" || strings.HasPrefix(name, spanning)) {
			continue
		}
		if value, wanted := want[name]; !wanted {
			ops = append(ops, store.Op{Key: entry.Key, Delete: true})
		} else if value == string(entry.Value) {
			delete(want, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(want)) {
		ops = append(ops, store.Op{Key: prefix + name, Value: []byte(want[name])})
	}
	if len(ops) == 0 {
		return nil
	}
	return p.store.commit(ctx, ops...)
}

// edit rewrites, renames, adds or deletes one policy.
func (p *policies) edit() {
	switch choice := p.random.IntN(2 * toggled); {
	case p.resting:
	case choice < toggled:
		p.open[choice] = !p.open[choice]
	case choice == toggled:
		p.renaming++
	default:
		p.marker++
	}
}
