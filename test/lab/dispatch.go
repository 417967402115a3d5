//go:build linux

package lab

import (
	"context"
	"errors"
	"slices"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"
)

// dispatchesAtOnce keeps Nomad's queue for the network's set-up filled, and short.
const dispatchesAtOnce = 8

// Dispatch registers the job as a parameterized batch job whose task lasts a second, and waits until so many runs of it are complete.
func (l *Lab) Dispatch(ctx context.Context, job Job, runs int) error {
	spec := l.Spec(job)
	spec.Type, spec.ParameterizedJob = new(nomad.JobTypeBatch), &nomad.ParameterizedJobConfig{}
	for _, group := range spec.TaskGroups {
		group.Update, group.ReschedulePolicy = nil, nil
		group.Tasks[0].SetConfig("command", "/bin/sleep").SetConfig("args", []string{"1"})
	}
	if err := l.Submit(ctx, spec); err != nil {
		return err
	}
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(dispatchesAtOnce)
	for range runs {
		all.Go(func() error {
			run, _, err := l.Nomad.Jobs().Dispatch(job.ID, nil, nil, "", (&nomad.WriteOptions{Namespace: job.Namespace}).WithContext(ctx))
			if err != nil {
				return err
			}
			query := (&nomad.QueryOptions{Namespace: job.Namespace}).WithContext(ctx)
			return Await(ctx, run.DispatchedJobID, func() error {
				stubs, _, err := l.Nomad.Jobs().Allocations(run.DispatchedJobID, false, query)
				if err == nil && !slices.ContainsFunc(stubs, func(s *nomad.AllocationListStub) bool { return s.ClientStatus == nomad.AllocClientStatusComplete }) {
					return errors.New("it is not complete" + lastEvents(stubs))
				}
				return err
			})
		})
	}
	return all.Wait()
}
