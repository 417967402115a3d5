//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/test/lab"
)

// leaderLooks is long enough for the leader to have asked Nomad about a silent node twice.
const leaderLooks = 5 * time.Second

// drain is a node of its own that joins, is drained, returns and leaves for good. The standing jobs stay where they are.
type drain struct {
	injection
	spare   *lab.Node
	nomadID string
	visitor lab.Job
}

func (i injection) drainNode(ctx context.Context) (err error) {
	d := drain{injection: i}
	if d.spare, err = i.NewNode(ctx); err != nil {
		return err
	}
	d.visitor = lab.Job{ID: "visitor-" + d.spare.Name, Namespace: namespace, Node: d.spare}
	for _, part := range []func(context.Context) error{d.join, d.drainLate, d.comeBack, d.leave} {
		if err := part(ctx); err != nil {
			return err
		}
	}
	return nil
}

// join starts the node, with a job to which a policy opens one port.
func (d *drain) join(ctx context.Context) (err error) {
	if err := errors.Join(d.shell(ctx, d.spare.Host, "mkdir -p /run/cilium"), d.spare.Agent.Start(ctx)); err != nil {
		return err
	}
	if err := errors.Join(d.shell(ctx, d.spare.Host, "ln -s cilium.sock %s", proxySocket), d.spare.NomadClient.Start(ctx)); err != nil {
		return err
	}
	if d.nomadID, err = d.spare.NomadID(); err != nil {
		return err
	}
	if err := d.open(ctx, lab.Ports[0]); err != nil {
		return err
	}
	allocs, err := d.RunJob(ctx, d.visitor)
	if err != nil {
		return err
	}
	return d.insist(ctx, func() error {
		_, err := d.report(ctx, d.spare)
		return errors.Join(err, checkAll([]probe{{d.Hub, allocs[0], lab.Ports[0], true}, {d.Hub, allocs[0], lab.Ports[1], false}}))
	})
}

// drainLate drains the node while its Nomad client is frozen. Nomad calls that complete, but the job runs on until the client wakes.
func (d *drain) drainLate(ctx context.Context) error {
	pid, err := d.spare.OperatorPid()
	if err != nil {
		return err
	}
	if err := errors.Join(d.spare.NomadClient.Pause(), syscall.Kill(pid, syscall.SIGTERM)); err != nil {
		return err
	}
	for _, change := range []func(context.Context) error{d.awaitSilence, d.order} {
		if err := change(ctx); err != nil {
			return err
		}
		pause.For(ctx, leaderLooks)
		d.expectNow(ctx, says{all: []string{d.spare.Name + ": not reporting"}, alarm: true}, "policy status")
	}
	if err := d.spare.NomadClient.Resume(); err != nil {
		return err
	}
	if err := d.awaitEmpty(ctx); err != nil {
		return err
	}
	// This also revokes the port that the node knows to be open.
	if err := d.open(ctx, lab.Ports[1]); err != nil {
		return err
	}
	emptied := time.Now()
	d.expectDrained(ctx, emptied)
	d.note("seen as drained everywhere %.1f s after its last task ended", time.Since(emptied).Seconds())
	return nil
}

// comeBack lets the job start again together with the operator, whose first connection to each store is held up.
func (d *drain) comeBack(ctx context.Context) error {
	const delay = 2500 * time.Millisecond
	stores := []uint16{lab.EtcdPort, lab.ConsulPort}
	for _, port := range stores {
		if err := d.spare.CutNew(ctx, port); err != nil {
			return err
		}
	}
	if _, err := d.Nomad.Nodes().ToggleEligibility(d.nomadID, true, new(nomad.WriteOptions).WithContext(ctx)); err != nil {
		return err
	}
	healed := make(chan error, 1)
	go func() {
		err := d.insist(ctx, func() error { _, err := d.spare.OperatorPid(); return err })
		pause.For(ctx, delay)
		healed <- errors.Join(err, d.spare.Heal(ctx, stores[0]), d.spare.Heal(ctx, stores[1]))
	}()
	allocs, err := d.Allocs(ctx, d.visitor)
	if err != nil {
		return err
	}
	defer d.watch(ctx, probe{d.Hub, allocs[0], lab.Ports[0], false})()
	if err := <-healed; err != nil {
		return err
	}
	back := time.Now()
	d.within(ctx, back, "the port that was opened meanwhile", probe{d.Hub, allocs[0], lab.Ports[1], true}.expectation().Check)
	d.expect(ctx, back, says{all: []string{d.spare.Name}, none: []string{"drained"}}, "policy status")
	return nil
}

// leave drains the node, switches it off and has Nomad forget it. It must fail no command until the leader has removed it.
func (d *drain) leave(ctx context.Context) error {
	if err := errors.Join(d.StopJob(ctx, d.visitor), d.storeExtra(ctx, nil), d.order(ctx), d.awaitEmpty(ctx)); err != nil {
		return err
	}
	d.expect(ctx, time.Now(), says{all: []string{d.spare.Name + ": drained"}}, "policy status")
	if err := d.spare.PowerOff(); err != nil {
		return err
	}
	if _, _, err := d.Nomad.Nodes().Purge(d.nomadID, new(nomad.QueryOptions).WithContext(ctx)); err != nil {
		return err
	}
	pause.For(ctx, leaderLooks)
	d.expectNow(ctx, says{none: []string{"not reporting"}}, "status --cluster")
	d.expect(ctx, time.Now(), says{none: []string{d.spare.Name}}, "policy status")
	return nil
}

func (d *drain) expectDrained(ctx context.Context, since time.Time) {
	d.expect(ctx, since, says{all: []string{d.spare.Name + ": drained"}}, "policy status", "apply --wait")
	d.expect(ctx, since, says{none: []string{d.spare.Name}}, "doctor")
	// While policies change, some node is nearly always behind.
	d.policies.mu.Lock()
	defer d.policies.mu.Unlock()
	d.within(ctx, since, "status --cluster", func() error {
		_, err := d.Hub.Netreap(ctx, d.withStores("status", "--cluster")...)
		return err
	})
}

// open stores a policy that opens just this port of the job.
func (d *drain) open(ctx context.Context, port uint16) error {
	return d.storeExtra(ctx, map[string]string{"visitor": fmt.Sprintf(
		`[{"endpointSelector": %s, "ingress": [{"fromEntities": ["world"], "toPorts": [{"ports": [{"port": "%d", "protocol": "TCP"}]}]}]}]`, job(d.visitor.ID), port)})
}

// order is `nomad node drain -enable -force`, which stops system jobs too.
func (d *drain) order(ctx context.Context) error {
	_, err := d.Nomad.Nodes().UpdateDrain(d.nomadID, &nomad.DrainSpec{Deadline: -1}, false, new(nomad.WriteOptions).WithContext(ctx))
	return err
}

func (d *drain) awaitSilence(ctx context.Context) error {
	return d.insist(ctx, func() error {
		if _, err := d.report(ctx, d.spare); err == nil {
			return errors.New("the node still reports")
		}
		return nil
	})
}

func (d *drain) awaitEmpty(ctx context.Context) error {
	return d.insist(ctx, func() error {
		allocs, _, err := d.Nomad.Nodes().Allocations(d.nomadID, new(nomad.QueryOptions).WithContext(ctx))
		for _, alloc := range allocs {
			if !alloc.ClientTerminalStatus() {
				return fmt.Errorf("%s is %s", alloc.Name, alloc.ClientStatus)
			}
		}
		return err
	})
}
