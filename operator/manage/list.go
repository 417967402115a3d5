package manage

import (
	"context"
	"fmt"
	"maps"
	"slices"

	nomadapi "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/store/variables"
)

func listCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the stored policies", Args: cli.Args(cobra.NoArgs)}
	c, output := connectionFlags(cmd), cli.OutputFlag(cmd)
	all := cmd.Flags().BoolP("all-namespaces", "A", false, "add the Nomad Variables of every namespace that NOMAD_TOKEN may read")
	cmd.RunE = c.run(func(cmd *cobra.Command, _ []string) error {
		listings, err := c.listings(cmd.Context(), *all || c.policies.namespace == nomadapi.AllNamespacesNamespace)
		if err != nil {
			return err
		}
		rows := cli.Table{{"NAME", "REVISION", "RULES", "STATE"}}
		for _, l := range listings {
			state := string(l.State)
			if l.Fault != "" {
				state += ": " + l.Fault
			} else if l.Warning != "" {
				state += ", but " + l.Warning
			}
			rows.Add(l.Name, fmt.Sprint(l.Revision), fmt.Sprint(l.Rules), state)
		}
		return cli.Show(cmd, output, listings, rows.String())
	})
	return cmd
}

func (c *Connection) listings(ctx context.Context, allNamespaces bool) ([]catalog.Listing, error) {
	listings := []catalog.Listing{}
	add := func(policies *Policies, err error) error {
		if err != nil {
			return err
		}
		stored, err := policies.All(ctx)
		for _, name := range slices.Sorted(maps.Keys(stored)) {
			l := policies.Describe(name, stored[name])
			if allNamespaces && policies.IsVariables() {
				l.Name = ledger.VariableID(policies.Namespace, name)
			}
			listings = append(listings, l)
		}
		return err
	}
	if !allNamespaces || c.policies.kind != variables.Kind && c.policies.namespace == "" {
		if err := add(c.Policies(ctx)); err != nil || !allNamespaces {
			return listings, err
		}
	}
	client, err := nomad.NewClient("")
	if err != nil {
		return nil, err
	}
	found, _, err := client.Variables(ctx, keys.Folder(c.policies.prefix), 0, 0)
	if err != nil {
		return nil, fmt.Errorf("listing the variables of all namespaces: %w", err)
	}
	namespaces := map[string]bool{}
	for _, v := range found {
		namespaces[v.Namespace] = true
	}
	for _, namespace := range slices.Sorted(maps.Keys(namespaces)) {
		if err := add(c.policiesAt(ctx, location{kind: variables.Kind, prefix: c.policies.prefix, namespace: namespace}, "--policy-store")); err != nil {
			return nil, err
		}
	}
	return listings, nil
}
