package manage

import (
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/operator/offline"
	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/policy"
)

func migrateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "migrate [NAME... | -f FILE]",
		Short: "Rewrite policies to what the older Netreap really enforced",
		Long: "Rewrite the stored policies that have unknown fields or empty peer lists to what the\n" +
			"older Netreap really enforced, and show the difference. With -f, print that for a file, offline.",
	}
	w := writingFlags(cmd, history.Migrate)
	w.showDiff = true
	file := cmd.Flags().StringP("file", "f", "", "migrate this file to stdout, and leave the store alone")
	cmd.RunE = w.run(func(cmd *cobra.Command, names []string) error {
		if *file != "" && len(names) > 0 {
			return cli.Usagef("give -f or names, not both")
		}
		if *file != "" {
			return offline.MigrateFile(cmd, *file)
		}
		policies, err := w.Policies(cmd.Context())
		if err != nil {
			return err
		}
		stored, err := policies.named(cmd.Context(), names)
		if err != nil {
			return err
		}
		var p plan
		found := faults{cmd: cmd}
		for _, name := range slices.Sorted(maps.Keys(stored)) {
			value, err := policies.migrated(cmd, name, stored[name].Value)
			if found.add(name, err); value != nil {
				p.changes = append(p.changes, &change{Name: name, Verb: updated, old: stored[name], value: value})
			} else if err == nil {
				p.unchanged = append(p.unchanged, name)
			}
		}
		if err := w.carryOut(cmd, policies, p); err != nil || found.count == 0 {
			return err
		}
		return fmt.Errorf("%d of the policies need an edit by hand", found.count)
	})
	return cmd
}

// migrated returns nil for a value that is valid as it is.
func (p *Policies) migrated(cmd *cobra.Command, name string, value []byte) ([]byte, error) {
	parsed, fault, err := p.parse(value)
	if fault == nil {
		return nil, err
	}
	warn(cmd, name, parsed.Warnings...)
	value = parsed.Rules.JSON()
	if _, err := policy.Parse(value); err != nil {
		return nil, fmt.Errorf("it would still be invalid: %w", err)
	}
	if err := p.admit(name, value, parsed.Rules); err != nil {
		return nil, err
	}
	return value, nil
}
