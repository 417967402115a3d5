package manage

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy/catalog"
)

// cutAll is the value of --cut for all that the command lists.
const cutAll = "all"

// caution is the flags that make a writing command check its change against the recorded connections.
type caution struct {
	safe  bool
	watch time.Duration
	cut   []string
	// policyKey is the operators' --policy-key.
	policyKey string
}

func (c *caution) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&c.safe, "safe", false, "refuse a change that would cut a recorded connection, or that there are no records to judge by")
	flags.DurationVar(&c.watch, "watch", 0, "wait for the nodes, watch that long, and undo the change if a connection that used to pass is dropped")
	flags.StringSliceVar(&c.cut, "cut", nil, `with --safe or --watch, the IDs of the listed connections that are meant to be cut, or "`+cutAll+`"`)
	flags.StringVarP(&c.policyKey, "policy-key", "k", keys.SinglePolicy, "a single key that holds a policy, which counts when a change is judged; empty for none")
}

func (c *caution) check(cmd *cobra.Command) error {
	switch {
	case c.watch <= 0 && cmd.Flags().Changed("watch"):
		return cli.Usagef("--watch %s: give a length of time, such as 2m", c.watch)
	case len(c.cut) > 0 && !c.safe && c.watch == 0:
		return cli.Usagef("--cut needs --safe or --watch")
	}
	return nil
}

// accepted returns the IDs of the foreseen cuts that --cut allows.
func (c *caution) accepted(f *forecast) map[string]bool {
	ids := map[string]bool{}
	for _, cut := range f.Cuts {
		if slices.Contains(c.cut, cut.ID) || slices.Contains(c.cut, cutAll) {
			ids[cut.ID] = true
		}
	}
	return ids
}

// foresee judges a plan before it is written. It returns an error if the change may not be made, with the forecast if there is one.
func (w *writing) foresee(cmd *cobra.Command, survey *Survey, policies *Policies, p catalog.Plan) (*forecast, error) {
	if !w.safe && w.watch == 0 || len(p.Edits) == 0 {
		return nil, nil
	}
	f, err := survey.forecast(cmd.Context(), policies, p)
	if err == nil && f == nil {
		err = errNoRecords
	}
	if err != nil {
		return nil, fmt.Errorf("nothing was written, since the change cannot be judged: %w", err)
	}
	warn(cmd, "flows", f.warnings()...)
	accepted := w.accepted(f)
	for _, id := range w.cut {
		if id != cutAll && !accepted[id] {
			warn(cmd, "--cut "+id, "the change is not known to cut that, so a drop of it would still count")
		}
	}
	if err := w.refusal(f, accepted); err != nil {
		return f, fmt.Errorf("nothing was written: %w", err)
	}
	return f, nil
}

// refusal says why the change may not be made, or is nil.
func (w *writing) refusal(f *forecast, accepted map[string]bool) error {
	var unwanted []string
	for _, cut := range f.Cuts {
		if !accepted[cut.ID] {
			unwanted = append(unwanted, fmt.Sprintf("%s (%s)", cut.Record, cut.ID))
		}
	}
	switch uncovered := w.uncovered(f.Coverage); {
	case f.Recording == 0 && (w.watch > 0 || f.Since.IsZero()):
		return errors.New("no node records its connections now")
	case !w.safe:
	case len(unwanted) > 0:
		return fmt.Errorf("the change would cut %s; allow what is needed, and name the rest with --cut", cli.Text(overview.Some(unwanted)))
	case len(uncovered) > 0:
		return fmt.Errorf("there are no current records to judge by from %s", cli.Text(overview.Some(uncovered)))
	case f.Kinds == 0:
		return errors.New("no connection has been recorded yet, so there is nothing to judge by")
	}
	return nil
}

// uncovered names the nodes with no current records, less the silent ones under --ignore-silent.
func (w *writing) uncovered(c flow.Coverage) (names []string) {
	for _, u := range c.Uncovered {
		if !u.Silent || !w.ignoreSilent {
			names = append(names, u.Node)
		}
	}
	return names
}
