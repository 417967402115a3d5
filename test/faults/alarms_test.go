//go:build faults

package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/netreap/netreap/pkg/report"
)

// says is what a place should say: all of some texts, none of others, and whether it gives the alarm.
type says struct {
	all, none []string
	alarm     bool
}

// check lets a general place give the alarm unasked, since it may have other reasons.
func (want says) check(ctx context.Context, p place) error {
	text, alarm, err := p.look(ctx)
	has := func(part string) bool { return strings.Contains(text, part) }
	lacks := func(part string) bool { return !has(part) }
	if err == nil && (alarm != want.alarm && (want.alarm || !p.general) || slices.ContainsFunc(want.all, lacks) || slices.ContainsFunc(want.none, has)) {
		return fmt.Errorf("it should say %+v, and says (alarm: %t):\n%s", want, alarm, text)
	}
	return err
}

// expect wants the named places to say what they should, within the bound.
func (i injection) expect(ctx context.Context, since time.Time, want says, names ...string) {
	var all sync.WaitGroup
	places := i.places()
	for _, name := range names {
		p := places[slices.IndexFunc(places, func(p place) bool { return p.name == name })]
		all.Go(func() { i.within(ctx, since, name, func() error { return want.check(ctx, p) }) })
	}
	all.Wait()
}

// expectNow is expect with only one try.
func (i injection) expectNow(ctx context.Context, want says, names ...string) {
	i.expect(ctx, time.Time{}, want, names...)
}

// note adds a line about the step to the result.
func (i injection) note(format string, args ...any) {
	i.result.update(func() { i.result.harms = append(i.result.harms, i.String()+": "+fmt.Sprintf(format, args...)) })
}

func (c *cluster) leader(ctx context.Context) (leader report.Leader, err error) {
	entries, err := plainEtcd{c.Etcd}.list(ctx, clusterKeys.LeaderReport())
	if err != nil || len(entries) == 0 {
		return leader, errors.Join(err, errors.New("there is no leader"))
	}
	err = json.Unmarshal(entries[0].Value, &leader)
	return leader, err
}
