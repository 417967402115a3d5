package leader

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"
	"golang.org/x/sync/errgroup"

	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/cells/kvstore"
	"github.com/netreap/netreap/cells/role"
	"github.com/netreap/netreap/cells/status"
	"github.com/netreap/netreap/pkg/latest"
	"github.com/netreap/netreap/pkg/report"
)

// Election is this operator's part in the cluster's election.
type Election struct {
	duties []Duty
	report *status.Report
	log    *slog.Logger

	campaigning atomic.Bool
	term        atomic.Pointer[Term]
}

type params struct {
	cell.In

	Role   role.Role
	Stores *kvstore.Stores
	Report *status.Report
	Duties []Duty `group:"leader-duties"`
	Log    *slog.Logger
	Jobs   job.Group
}

func newElection(p params) *Election {
	e := &Election{duties: p.Duties, report: p.Report, log: p.Log}
	if p.Role.Cluster {
		p.Jobs.Add(loop.Job("campaign", p.Log, func(ctx context.Context, health cell.Health) error {
			return p.Stores.Follow(ctx, func(ctx context.Context, stores kvstore.Connection) error {
				return e.campaign(ctx, stores, health)
			})
		}))
	}
	return e
}

// Campaigning says whether this operator has a lease in the kvstore, and leads or waits to.
func (e *Election) Campaigning() bool { return e.campaigning.Load() }

// Leading returns this operator's report as leader, or false if it does not lead.
func (e *Election) Leading() (report.Leader, bool) {
	term := e.term.Load()
	if term == nil {
		return report.Leader{}, false
	}
	current, _, _ := term.report.Get()
	return current, true
}

// campaign waits to lead, and leads until the lease or ctx ends. Closing the
// lease is the resignation.
func (e *Election) campaign(ctx context.Context, stores kvstore.Connection, health cell.Health) error {
	lease, err := stores.NewLease(ctx)
	e.report.NoteWrite(err)
	if err != nil {
		return fmt.Errorf("starting the leader's lease: %w", err)
	}
	defer lease.Close()
	ctx, cancel := latest.Until(ctx, lease.Done())
	defer cancel()

	e.campaigning.Store(true)
	defer e.campaigning.Store(false)
	health.OK("Candidate")
	writer, err := lease.Campaign(ctx, stores.Cluster.Election(), []byte(stores.NodeName))
	if err != nil {
		return fmt.Errorf("campaigning: %w", err)
	}
	term := &Term{Reader: stores.KV, Writer: writer, Cluster: stores.Cluster, kv: stores.KV, lease: lease}
	term.report.Set(report.Leader{Name: stores.NodeName, Since: time.Now().UTC()})
	e.term.Store(term)
	defer e.term.Store(nil)
	health.OK("Leader")
	e.log.Info("This operator is the leader", "cluster", string(stores.Cluster))
	defer e.log.Info("This operator is no longer the leader")

	duties, ctx := errgroup.WithContext(ctx)
	for _, duty := range append([]Duty{{Name: "report", Run: publish}, {Name: "room", Run: e.watchRoom}}, e.duties...) {
		duties.Go(func() error {
			health := health.NewScope(duty.Name)
			defer health.Close()
			return loop.Retry(ctx, e.log.With("duty", duty.Name), health, func(ctx context.Context, health cell.Health) error {
				return duty.Run(ctx, term, health)
			})
		})
	}
	// The report runs until ctx ends, so this waits for the end of the term.
	if err := duties.Wait(); err != nil {
		return err
	}
	return errors.New("the leader's lease has ended")
}
