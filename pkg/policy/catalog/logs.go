package catalog

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/policy/changelog"
)

// Logs are the places in which changes to a cluster's policies are noted.
type Logs struct {
	Own *Policies
	// Seen gives the leader's log of all the writes that it has seen.
	Seen func() (changelog.Ring, error)
	// Open gives the policies in a namespace's Nomad Variables, or for "" those in the kvstore.
	Open func(namespace string) (*Policies, error)
	Warn func(subject string, warnings ...string)
}

// Read combines Own's log, the leader's, and those of the other places in which the leader saw writes. The newest entry is first.
func (l Logs) Read(ctx context.Context) ([]changelog.Entry, error) {
	own, err := l.read(ctx, l.Own.Log())
	if err != nil {
		return nil, err
	}
	var seen []changelog.Entry
	ring, err := l.Seen()
	if err == nil {
		seen, err = l.read(ctx, ring)
	}
	if err != nil {
		l.Warn("log", "other tools' writes are left out, since the leader keeps those in the agents' kvstore: "+err.Error())
	}
	authored, read := [][]changelog.Entry{own}, map[string]bool{l.Own.Namespace: true, "*": true}
	for _, e := range seen {
		if read[e.Namespace] {
			continue
		}
		read[e.Namespace] = true
		other, err := l.Open(e.Namespace)
		var entries []changelog.Entry
		if err == nil {
			entries, err = l.read(ctx, other.Log())
		}
		if authored = append(authored, entries); err != nil {
			l.Warn(cmp.Or(e.Namespace, "the kvstore"), "its changes are listed as other tools' writes, since its log cannot be read: "+err.Error())
		}
	}
	return changelog.Combine(seen, authored...), nil
}

// read goes on without the entries that are unreadable.
func (l Logs) read(ctx context.Context, ring changelog.Ring) ([]changelog.Entry, error) {
	entries, err := ring.Read(ctx)
	if errors.Is(err, history.ErrCorrupt) {
		l.Warn("log", strings.Split(err.Error(), "\n")...)
		return entries, nil
	}
	return entries, err
}
