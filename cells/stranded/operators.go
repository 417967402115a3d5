package stranded

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/cilium/hive/cell"

	"github.com/netreap/netreap/cells/leader"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/pause"
)

const operatorsInterval = 15 * time.Second

// operatorsDuty has the leader bring back the operators of its own system job. A restart
// of Docker can fail one for good, and nobody on that node is then left to mend anything.
func operatorsDuty(config Config, client *nomad.Client, log *slog.Logger) leader.Duties {
	job, namespace := os.Getenv("NOMAD_JOB_ID"), os.Getenv("NOMAD_NAMESPACE")
	if job == "" || config.KeepStranded {
		return leader.Duties{}
	}
	return leader.Duties{List: []leader.Duty{{Name: "operators", Run: func(ctx context.Context, _ *leader.Term, health cell.Health) error {
		for known := 0; pause.For(ctx, operatorsInterval); health.OK("Looked") {
			failures, err := client.CountFailures(ctx, namespace, job)
			if err == nil && failures != known {
				err = replaceOperators(ctx, client, namespace, job, log)
			}
			if nomad.IsDenied(err) {
				log.Warn("Cannot have Nomad replace failed operators: run `nomad job eval "+job+"` if a node has none, or give the token alloc-lifecycle", "error", err)
			} else if err != nil {
				return err
			}
			known = failures
		}
		return nil
	}}}}
}

func replaceOperators(ctx context.Context, client *nomad.Client, namespace, job string, log *slog.Logger) error {
	failed, err := client.FailedAfterRunning(ctx, namespace, job)
	if err != nil || len(failed) == 0 {
		return err
	}
	log.Warn("Having Nomad replace operators that have failed", "job", job, "allocations", failed)
	// One evaluation covers all nodes.
	return client.Stop(ctx, nomad.Allocation{ID: failed[0], Namespace: namespace})
}
