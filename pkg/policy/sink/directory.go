package sink

import (
	"context"
	"slices"
	"time"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/readback"
	"github.com/netreap/netreap/pkg/policydir"
	"github.com/netreap/netreap/pkg/rest"
)

// directory serves an agent that reads the policy directory.
type directory struct {
	files files
	loads loads
	// full says that the directory has been given a full set.
	full bool
	// sent holds the rules that an earlier operator sent by REST, until the directory has replaced them.
	sent *rest.Sink
	// others are the files that were not netreap's at the last Recheck.
	others []string
	// rewrittenAt is the agent's revision when it was last given again the files that it lacked.
	rewrittenAt uint64
}

func newDirectory(node Node) Sink {
	if node.Agent.PolicyDir == "" {
		return nil
	}
	d := &directory{}
	d.files = files{node: node, reader: node.Agent.Features, await: func(ctx context.Context, want policydir.Generations) error {
		if want == (policydir.Generations{}) {
			return nil
		}
		_, err := d.loads.await(ctx, want)
		return err
	}}
	d.loads = loads{client: node.Client, dir: node.Dir, found: node.Found, written: func() policydir.Written { return d.files.Written() }}
	return d
}

func (*directory) Name() string { return "directory" }

func (d *directory) Open(ctx context.Context) (Found, error) {
	node := d.files.node
	if err := d.files.open(); err != nil {
		return Found{}, err
	}
	d.loads.update(func(f *readback.Files) {
		f.Counts, f.AtStart = node.Agent.Features.Minor >= firstCounting, d.files.Written().Generations
	})
	d.others = d.files.Others()
	sent, byREST, err := d.readSent(ctx)
	if err != nil {
		return Found{}, err
	}
	if len(byREST) > 0 {
		d.sent = sent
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

// readSent finds the rules that came by REST, if the agent takes that too. It reports those that are not netreap's.
func (d *directory) readSent(ctx context.Context) (*rest.Sink, []policy.Record, error) {
	node := d.files.node
	if !node.Agent.TakesREST() {
		return nil, nil, nil
	}
	sent := rest.NewSink(node.Client, node.Agent.Features)
	held, err := sent.ReadEncoded(ctx)
	if err != nil {
		return nil, nil, err
	}
	others := sent.Others()
	if d.full && d.sent == nil {
		others = append(others, sent.Unwanted()...)
	}
	d.loads.update(func(*readback.Files) { d.loads.sent = readback.SentFaults(false, others) })
	return sent, recordsOf(held), nil
}

func (d *directory) Tidy(ctx context.Context) error {
	if err := d.files.tidy(ctx, d.full); err != nil || !d.full {
		return err
	}
	// Until the agent has netreap's own files, the rest may be all that guards a workload.
	copies := slices.DeleteFunc(slices.Clone(d.loads.known().Loaded.Others), func(name string) bool { return !d.files.IsCopy(name) })
	if d.sent == nil && len(copies) == 0 {
		return nil
	}
	if _, err := d.loads.await(ctx, d.files.Generations()); err != nil {
		return err
	}
	if d.sent != nil {
		if err := d.sent.Clear(ctx); err != nil {
			return err
		}
		d.sent = nil
	}
	return d.setAside(ctx, copies)
}

// setAside renames copies of netreap's files, since the agent would go on enforcing the old policies in them.
func (d *directory) setAside(ctx context.Context, copies []string) error {
	// The agent exits if a file goes while it has yet to read some write to it.
	if len(copies) == 0 || !pause.For(ctx, time.Second) {
		return nil
	}
	for _, name := range copies {
		newName, err := d.files.SetAside(name)
		if err != nil {
			return err
		}
		d.files.node.Log.Warn("Renamed a copy of a policy file, whose rules the agent enforced beside the current ones", "directory", d.files.node.Dir, "from", name, "to", newName)
	}
	return nil
}

func (d *directory) Explains(endpoints []agent.Endpoint) bool { return d.loads.explains(endpoints) }

func (d *directory) Recheck(ctx context.Context) (err error) {
	changed, others := d.files.Recheck() > 0, d.files.Others()
	explained := d.loads.count(ctx)
	known := d.loads.known()
	if changed || !explained || !slices.Equal(others, d.others) || time.Since(known.Listed) > listEvery {
		if known, err = d.loads.list(ctx, known); err != nil {
			return err
		}
		if _, _, err := d.readSent(ctx); err != nil {
			return err
		}
		d.others = others
	}
	// Files that the agent lacks are rewritten only once for each revision, or an agent that reads none would get them for ever.
	if above := known.ToRewrite(d.files.Written()); d.full && known.Revision != d.rewrittenAt && above != (policydir.Generations{}) {
		d.files.Rewrite(above)
		d.rewrittenAt = known.Revision
	}
	return nil
}

func (d *directory) Receipt() Receipt {
	want := d.files.Generations()
	return Receipt{
		Full:   d.full && !d.files.Lost(),
		Loaded: func(ctx context.Context) (uint64, error) { return d.loads.await(ctx, want) },
	}
}
