package manage

import (
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/policy/catalog"
)

func listCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the stored policies", Args: cli.Args(cobra.NoArgs)}
	c, output := connectionFlags(cmd), cli.OutputFlag(cmd)
	cmd.RunE = c.run(func(cmd *cobra.Command, _ []string) error {
		policies, err := c.Policies(cmd.Context())
		if err != nil {
			return err
		}
		stored, err := policies.All(cmd.Context())
		if err != nil {
			return err
		}
		listings, rows := []catalog.Listing{}, cli.Table{{"NAME", "REVISION", "RULES", "STATE"}}
		for _, name := range slices.Sorted(maps.Keys(stored)) {
			l := policies.Describe(name, stored[name])
			state := string(l.State)
			if l.Fault != "" {
				state += ": " + l.Fault
			}
			listings = append(listings, l)
			rows.Add(name, fmt.Sprint(l.Revision), fmt.Sprint(l.Rules), state)
		}
		return cli.Show(cmd, output, listings, rows.String())
	})
	return cmd
}
