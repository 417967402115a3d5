package policy

import (
	"context"
	"errors"
	"sync"

	"github.com/netreap/netreap/pkg/report"
)

// part is a part of the cell that can fail while the others work.
type part int

const (
	delivering part = iota
	removing
	parts
)

// faults are the present errors, which share one field of the node's report.
type faults struct {
	mu     sync.Mutex
	byPart [parts]error
}

// reportFault takes a part's last error, or nil once it works again.
func (p *Policies) reportFault(ctx context.Context, from part, err error) {
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		p.Log.Error("Cannot bring the agent up to date; what is enforced stays", "error", err)
	}
	p.faults.mu.Lock()
	defer p.faults.mu.Unlock()
	if err == nil && p.faults.byPart[from] == nil {
		return
	}
	p.faults.byPart[from] = err
	text := ""
	if all := errors.Join(p.faults.byPart[:]...); all != nil {
		text = all.Error()
	}
	p.Report.Update(func(n *report.Node) { n.Error = text })
}
