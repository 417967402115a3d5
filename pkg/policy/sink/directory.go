package sink

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/latest"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policydir"
	"github.com/netreap/netreap/pkg/rest"
)

// directory serves an agent that reads the policy directory.
type directory struct {
	files files
	// full says that the directory has been given a full set.
	full bool
	// sent holds the rules that an earlier operator sent by REST, until the directory has replaced them.
	sent *rest.Sink

	// asking is held while the agent is asked, so that all who wait share its answer.
	asking sync.Mutex
	shown  latest.Value[loadedFiles]
}

// loadedFiles is one answer of the agent.
type loadedFiles struct {
	policydir.Generations
	revision uint64
	asked    time.Time
}

func newDirectory(node Node) Sink {
	if node.Agent.PolicyDir == "" {
		return nil
	}
	d := &directory{}
	d.files = files{node: node, reader: node.Agent.Features, await: func(ctx context.Context, want policydir.Generations) error {
		_, err := d.loaded(ctx, want)
		return err
	}}
	return d
}

func (*directory) Name() string { return "directory" }

func (d *directory) Open(ctx context.Context) (Found, error) {
	node := d.files.node
	if err := d.files.open(); err != nil {
		return Found{}, err
	}
	var byREST []policy.Record
	if node.Agent.TakesREST() {
		sent := rest.NewSink(node.Client, node.Agent.Features)
		held, err := sent.Read(ctx)
		if err != nil {
			return Found{}, err
		}
		if byREST = recordsOf(held); len(byREST) > 0 {
			d.sent = sent
		}
	}
	d.full = d.files.Complete()
	onDisk := d.files.Records()
	if all := merged(byREST, onDisk, node.Last.Enforced); len(all) > len(onDisk) || (node.Last.Full && !d.full) {
		// Files were lost along with the agent's last run, or there never were any.
		if err := d.Apply(ctx, policy.Step{Set: all}, node.Last.Full); err != nil {
			return Found{}, err
		}
		onDisk = all
	}
	d.files.node.Last, d.files.node.LastSink = Found{}, nil
	return Found{Enforced: onDisk, Full: d.full}, nil
}

func (d *directory) Apply(ctx context.Context, step policy.Step, full bool) error {
	err := d.files.apply(ctx, step, d.full || full)
	d.full = d.full || (full && err == nil)
	return err
}

func (d *directory) Tidy(ctx context.Context) error {
	if err := d.files.tidy(ctx, d.full); err != nil || d.sent == nil || !d.full {
		return err
	}
	_, err := d.loaded(ctx, d.files.Generations())
	if err == nil {
		err = d.sent.Clear(ctx)
	}
	if err == nil {
		d.sent = nil
	}
	return err
}

func (d *directory) Recheck(context.Context) error {
	d.files.Recheck()
	return nil
}

func (d *directory) Receipt() Receipt {
	want := d.files.Generations()
	return Receipt{
		Full:   d.full && !d.files.Lost(),
		Loaded: func(ctx context.Context) (uint64, error) { return d.loaded(ctx, want) },
	}
}

// loaded asks the agent, since nothing acknowledges a file. What it has shown once is not asked for again.
func (d *directory) loaded(ctx context.Context, want policydir.Generations) (uint64, error) {
	shown, _, _ := d.shown.Get()
	if shown.Covers(want) {
		return shown.revision, nil
	}
	err := agent.Poll(ctx, func() (awaited string, err error) {
		d.asking.Lock()
		defer d.asking.Unlock()
		// An answer that another has got since this one's last look will do for now.
		seen := shown.asked
		if shown, _, _ = d.shown.Get(); shown.asked.Equal(seen) {
			if shown, err = d.ask(ctx); err != nil {
				return "", err
			}
			d.shown.Set(shown)
		}
		if !shown.Covers(want) {
			awaited = fmt.Sprintf("the agent has not loaded the files in %s: check that this is the directory it knows as its --static-cnp-path, and set --policy-dir if not", d.files.node.Dir)
		}
		return awaited, nil
	})
	return shown.revision, err
}

func (d *directory) ask(ctx context.Context) (answer loadedFiles, err error) {
	answer.asked = time.Now()
	answer.revision, err = d.files.node.Client.ScanRules(ctx, func(body io.Reader) (err error) {
		answer.Generations, err = policydir.ScanGenerations(body)
		return err
	})
	return answer, err
}
