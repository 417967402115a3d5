package manage

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/printable"
	"github.com/netreap/netreap/pkg/store"
)

func getCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "get NAME", Short: "Print a stored policy", Args: cli.Args(cobra.ExactArgs(1))}
	c, output := connectionFlags(cmd), cli.OutputFlag(cmd)
	at := cmd.Flags().Int("at", 0, "print this version from the history")
	cmd.RunE = c.run(func(cmd *cobra.Command, args []string) error {
		policies, err := c.Policies(cmd.Context())
		if err != nil {
			return err
		}
		var entry store.Entry
		if cmd.Flags().Changed("at") {
			entry.Value, err = policies.ValueAt(cmd.Context(), args[0], *at)
		} else {
			var found map[string]store.Entry
			found, err = policies.Named(cmd.Context(), args)
			entry = found[args[0]]
		}
		if err != nil {
			return err
		}
		l := policies.Describe(args[0], entry)
		l.Value = string(entry.Value)
		text := indented(entry.Value)
		if isTerminal(cmd.OutOrStdout()) {
			text = strings.Join(printable.Lines(text), "")
		} else if strings.HasSuffix(text, "]") {
			text += "\n"
		}
		return cli.Show(cmd, output, l, text)
	})
	return cmd
}

// indented lays out JSON, and leaves other text as it is.
func indented(value []byte) string {
	var out bytes.Buffer
	if json.Indent(&out, value, "", "  ") != nil {
		return string(value)
	}
	return out.String()
}
