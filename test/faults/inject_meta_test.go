//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/test/lab"
)

// These harms are jobs with 400 KB of meta, which is more than etcd takes as an identity.

// paddedGuest has so many entries of about that size, beside the one that the policies for guests select.
func (i injection) paddedGuest(entries, keyBytes, valueBytes int) lab.Job {
	meta := map[string]string{"role": "guest"}
	for n := range entries {
		meta[fmt.Sprintf("pad%0*d", keyBytes-len("pad"), n)] = strings.Repeat("x", valueBytes)
	}
	return lab.Job{ID: fmt.Sprint("padded-", i.result.jobs.Add(1)), Namespace: namespace, Node: i.target, Meta: meta}
}

// runWithLongMeta wants the job to be a guest like any other, and the log to say what is left out.
func (i injection) runWithLongMeta(ctx context.Context) error {
	padded := i.paddedGuest(4, 10, 100<<10)
	warning := regexp.MustCompile("job=" + padded.ID + ` .*reason="the values of meta`)
	var allocs []lab.Alloc
	return i.suffer(ctx, harm{
		cause: func() (err error) { allocs, err = i.RunJob(ctx, padded); return err },
		end:   func() error { return i.StopJob(ctx, padded) },
		mended: func() error {
			if !warning.MatchString(i.target.OperatorLog()) {
				return errors.New("the log has no warning")
			}
			return errors.Join(checkAll(i.guestProbes(allocs[0], true)), checkAll(i.guestProbes(allocs[0], false)))
		},
	})
}

// runWithManyEntries gives the job only meta that a policy can select by, so none may be left out, and it must stay closed.
func (i injection) runWithManyEntries(ctx context.Context) error {
	padded := i.paddedGuest(3300, 62, 62)
	var allocs []lab.Alloc
	return i.suffer(ctx, harm{
		cause: func() (err error) { allocs, err = i.RunJob(ctx, padded); return err },
		end:   func() error { return i.StopJob(ctx, padded) },
		fault: report.FaultUnlabelled, mentions: []string{padded.ID, "too large"},
		meanwhile: func() error {
			closed := append(i.guestProbes(allocs[0], false), probe{i.Hub, allocs[0], friendPort, false}, probe{allocs[0], i.db, friendPort, false})
			if err := checkAll(closed); err != nil {
				i.result.breach(refusedStaysOut, "%v", err)
			}
			return nil
		},
	})
}
