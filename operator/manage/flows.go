package manage

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/flow/impact"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/store"
)

var errNoRecords = errors.New("no connections are recorded: give every operator --flows, and every agent --enable-hubble")

// flowsListing is the flags of `netreap flows`.
type flowsListing struct {
	*Survey
	*choice
	output         *cli.Output
	since          *moment
	verdict        string
	follow, unused bool
}

// connection is a record as it is printed.
type connection struct {
	ID string `json:"id"`
	*flow.Record
	Why *impact.Reason `json:"why,omitempty"`
}

// FlowsCommand is `netreap flows`.
func FlowsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "flows",
		Short: "List what talks to what, in the whole cluster",
		Long: "List each kind of connection that the operators with --flows have recorded in the last 14 days.\n" +
			"A dropped one names the stored policy that denies it, or those that close the workload.",
		Example: "  netreap flows --namespace shop --verdict dropped --since 10m\n  netreap flows --follow\n  netreap flows --unused",
		Args:    cli.Args(cobra.NoArgs),
	}
	l := &flowsListing{Survey: SurveyFlags(cmd), output: cli.OutputFlag(cmd), since: sinceFlag(cmd, "only the kinds that were seen")}
	l.choice = choiceFlags(cmd, l.Connection)
	cmd.Flags().StringVar(&l.verdict, "verdict", "", "only those that were passed, dropped or unanswered")
	cmd.Flags().BoolVarP(&l.follow, "follow", "f", false, "go on, and print each kind again when it is seen again; with -o json, one a line")
	cmd.Flags().BoolVar(&l.unused, "unused", false, "list instead the stored policies' allows that no connection has used")
	cmd.RunE = l.run(l.list)
	return cmd
}

func (l *flowsListing) list(cmd *cobra.Command, _ []string) error {
	if !slices.Contains([]flow.Verdict{"", flow.Passed, flow.Dropped, flow.Unanswered}, flow.Verdict(l.verdict)) {
		return cli.Usagef("--verdict %q: use passed, dropped or unanswered", l.verdict)
	}
	if l.unused && (l.follow || l.verdict != "") {
		return cli.Usagef("--unused takes neither --follow nor --verdict")
	}
	if err := l.settle(); err != nil {
		return err
	}
	r, verdicts, err := l.judge(cmd.Context())
	if err != nil {
		return err
	}
	if r.isOff() || l.unused && r.coverage.Since.IsZero() {
		return errNoRecords
	}
	if !l.output.JSON() || l.follow {
		warn(cmd, "flows", r.coverage.Holes(l.since.Time)...)
	}
	warn(cmd, "flows", r.unknown...)
	switch {
	case l.unused:
		return l.listUnused(cmd, r, verdicts)
	case l.follow:
		return l.keepListing(cmd, r, verdicts)
	}
	shown := l.pick(r.site.Records, verdicts)
	return cli.Show(cmd, l.output, struct {
		flow.Coverage
		Connections []connection `json:"connections"`
	}{r.coverage, shown}, connectionsText(shown, true)+watched(r.coverage)+"\n")
}

func (l *flowsListing) judge(ctx context.Context) (*recorded, *impact.Verdicts, error) {
	r, err := l.recorded(ctx)
	if err == nil {
		err = l.site(ctx, r, nil)
	}
	if err != nil {
		return nil, nil, err
	}
	return r, r.site.Under(r.stored.Rules()), nil
}

func (l *flowsListing) wants(r *flow.Record) bool {
	return (l.picks(r.From) || l.picks(r.To)) && !r.Last.Before(l.since.Truncate(time.Second)) && (l.verdict == "" || flow.Verdict(l.verdict) == r.Verdict)
}

func (l *flowsListing) pick(records []*flow.Record, verdicts *impact.Verdicts) []connection {
	shown := []connection{}
	for _, r := range records {
		if l.wants(r) {
			c := connection{ID: r.ID(), Record: r}
			if r.Verdict == flow.Dropped {
				c.Why = new(verdicts.Why(r))
			}
			shown = append(shown, c)
		}
	}
	return shown
}

func connectionsText(shown []connection, heading bool) string {
	var rows cli.Table
	if heading {
		rows.Add("FROM", "TO", "PORT", "VERDICT", "COUNT", "FIRST", "LAST", "NOTE")
	}
	for _, c := range shown {
		var notes []string
		for _, note := range []struct {
			holds bool
			text  string
		}{{c.Scan, "a scan"}, {c.Suspect, "only during a scan"}, {c.Mapped, "by a mapped port"}} {
			if note.holds {
				notes = append(notes, note.text)
			}
		}
		if c.Why != nil {
			notes = append(notes, c.Why.String())
		}
		rows.Add(c.From.String(), c.To.String(), c.PortText(), string(c.Verdict), strconv.FormatUint(c.Count, 10), ago(c.First), ago(c.Last), strings.Join(notes, "; "))
	}
	return rows.String()
}

// keepListing prints what there is, and then each kind whose count or last time has moved.
func (l *flowsListing) keepListing(cmd *cobra.Command, r *recorded, verdicts *impact.Verdicts) error {
	type identity struct {
		flow.Kind
		verdict flow.Verdict
		side    flow.Side
	}
	printed, heading := map[identity]*flow.Record{}, true
	for updates := l.followRecords(cmd.Context(), cmd, r.Keys); ; heading = false {
		fresh := slices.DeleteFunc(flow.Merge(r.Nodes, time.Now()), func(now *flow.Record) bool {
			id := identity{now.Kind, now.Verdict, now.Side}
			before := printed[id]
			printed[id] = now
			return !l.wants(now) || before != nil && before.Count == now.Count && before.Last.Equal(now.Last)
		})
		if !heading && slices.ContainsFunc(fresh, func(r *flow.Record) bool { return r.Verdict == flow.Dropped }) {
			// A new drop most often comes from a new policy, so read the policies again to name the right one.
			if l.read = (readings{}); l.site(cmd.Context(), r, nil) == nil {
				verdicts = r.site.Under(r.stored.Rules())
			}
		}
		if err := l.printLines(cmd, l.pick(fresh, verdicts), heading); err != nil {
			return err
		}
		update, more := <-updates
		if !more {
			return nil
		}
		for r.Apply(update.Update); len(updates) > 0; {
			r.Apply((<-updates).Update)
		}
	}
}

func (l *flowsListing) printLines(cmd *cobra.Command, shown []connection, heading bool) error {
	if !l.output.JSON() {
		_, err := fmt.Fprint(cmd.OutOrStdout(), connectionsText(shown, heading))
		return err
	}
	for _, c := range shown {
		if err := cli.PrintJSONLine(cmd.OutOrStdout(), c); err != nil {
			return err
		}
	}
	return nil
}

// arrival is an update, or the failure of its watch.
type arrival struct {
	store.Update
	at  time.Time
	err error
}

// followRecords watches the nodes' records until ctx ends. When the watch fails, it sends the error and starts another.
func (c *Connection) followRecords(ctx context.Context, cmd *cobra.Command, k flow.Keys) <-chan arrival {
	arrivals := make(chan arrival, 64)
	send := func(a arrival) {
		a.at = time.Now()
		select {
		case arrivals <- a:
		case <-ctx.Done():
		}
	}
	go func() {
		defer close(arrivals)
		for {
			err := c.agents.Watch(ctx, k.Nodes(), func(update store.Update) { send(arrival{Update: update}) })
			if ctx.Err() != nil {
				return
			}
			warn(cmd, "flows", fmt.Sprint("cannot follow the records, and will try again: ", err))
			if send(arrival{err: err}); !pause.For(ctx, time.Second) {
				return
			}
		}
	}()
	return arrivals
}

func (l *flowsListing) listUnused(cmd *cobra.Command, r *recorded, verdicts *impact.Verdicts) error {
	var only func(flow.End) bool
	if !l.all() {
		only = l.picks
	}
	unused := verdicts.Unused(l.since.Time, only)
	rows := cli.Table{{"POLICY", "ENTRY", "UNUSED", "PEERS", "PORTS"}}
	for _, u := range unused {
		extent := "in part"
		if u.Whole {
			extent = "wholly"
		}
		rows.Add(u.Policy, fmt.Sprintf("[%d].%s[%d]", u.Rule, u.Section, u.Entry), extent, strings.Join(u.Peers, ", "), strings.Join(u.Ports, ", "))
	}
	text := rows.String()
	if len(unused) == 0 {
		text = "Every allow has been used.\n"
	}
	return cli.Show(cmd, l.output, struct {
		flow.Coverage
		Unused []impact.Unused `json:"unused"`
	}{r.coverage, unused}, text+watched(r.coverage)+"\n")
}
