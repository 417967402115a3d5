package manage

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// hold is a held removal, with everyone who holds it.
type hold struct {
	report.Hold
	HeldBy   []string `json:"heldBy"`
	Released bool     `json:"released"`
}

func holdsOf(f overview.Fleet) []hold {
	holds := []hold{}
	add := func(holder string, reported []report.Hold) {
		for _, r := range reported {
			i := slices.IndexFunc(holds, func(h hold) bool { return h.ID == r.ID })
			if i < 0 {
				i, holds = len(holds), append(holds, hold{Hold: r})
			}
			holds[i].HeldBy = append(holds[i].HeldBy, holder)
		}
	}
	if f.Leader != nil {
		add(f.Leader.Name+" (leader)", f.Leader.Holds)
	}
	for _, node := range f.Reports {
		add(node.Name, node.Holds)
	}
	return holds
}

// ConfirmCommand returns `netreap confirm`.
func ConfirmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "confirm [ID...]",
		Short: "Release the removals that a guard holds",
		Long:  "Release the removals that a guard holds: those with the given IDs, or all.\nLook first, with --dry-run.",
	}
	c, output := kvstoreFlags(cmd), cli.OutputFlag(cmd)
	dryRun := cmd.Flags().Bool("dry-run", false, "list what is held, and release nothing")
	cmd.RunE = c.run(func(cmd *cobra.Command, ids []string) error {
		agents, err := c.Agents(cmd.Context())
		if err != nil {
			return err
		}
		fleet, err := agents.Fleet(cmd.Context())
		if err != nil {
			return err
		}
		holds := slices.DeleteFunc(holdsOf(fleet), func(h hold) bool { return len(ids) > 0 && !slices.Contains(ids, h.ID) })
		for _, id := range ids {
			if !slices.ContainsFunc(holds, func(h hold) bool { return h.ID == id }) {
				return fmt.Errorf("nothing was released: no operator holds %q", id)
			}
		}
		rows := cli.Table{{"ID", "STATE", "REMOVES", "HELD BY", "SUCH AS"}}
		for i, h := range holds {
			state := "held"
			if !*dryRun {
				op := store.Op{Key: agents.Cluster.Confirmations() + h.ID, Value: []byte(time.Now().UTC().Format(time.RFC3339))}
				if err := agents.Commit(cmd.Context(), nil, []store.Op{op}); err != nil {
					return fmt.Errorf("%d of %d were released: %w", i, len(holds), err)
				}
				holds[i].Released, state = true, "released"
			}
			holders := h.HeldBy[0]
			if len(h.HeldBy) > 1 {
				holders += fmt.Sprintf(" and %d more", len(h.HeldBy)-1)
			}
			rows.Add(h.ID, state, h.String(), holders, strings.Join(h.Sample, ", "))
		}
		if len(holds) == 0 {
			return cli.Show(cmd, output, holds, fmt.Sprintf("nothing is held in cluster %q (nodes reporting: %d)\n", agents.Cluster, len(fleet.Reports)))
		}
		return cli.Show(cmd, output, holds, rows.String())
	})
	return cmd
}
