// Package inspect holds the commands that say what is enforced, and why.
package inspect

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/netreap/netreap/cells/doctor"
	"github.com/netreap/netreap/operator/cli"
)

// Commands returns them. settings are the operator's flags, and newDoctor checks them and builds its doctor.
func Commands(settings *pflag.FlagSet, newDoctor func() (*doctor.Doctor, error)) []*cobra.Command {
	return []*cobra.Command{statusCommand(), configCommand(settings, newDoctor), doctorCommand(settings, newDoctor), explainCommand(), labelsCommand()}
}

// page is text for a terminal. Whatever is put in it is made safe for one.
type page struct{ strings.Builder }

func (p *page) line(format string, args ...any) {
	for i, arg := range args {
		if text := fmt.Sprint(arg); cli.Text(text) != text {
			args[i] = cli.Text(text)
		}
	}
	fmt.Fprintf(p, format+"\n", args...)
}

// table prints rows under a heading, if there are any.
func (p *page) table(heading string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	if p.Len() > 0 {
		p.line("")
	}
	w := tabwriter.NewWriter(p, 0, 0, 2, ' ', 0)
	for _, row := range append([][]string{strings.Split(heading, ",")}, rows...) {
		for i, cell := range row {
			row[i] = cli.Text(cmp.Or(cell, "-"))
		}
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush() // A strings.Builder takes every write.
}

// show prints value for -o json, and otherwise what write makes of it. Unless fine, the status is 1.
func show[T any](cmd *cobra.Command, output *cli.Output, value T, fine bool, write func(*page, T)) (err error) {
	if output.JSON() {
		err = cli.PrintJSON(cmd.OutOrStdout(), value)
	} else {
		var text page
		write(&text, value)
		_, err = fmt.Fprint(cmd.OutOrStdout(), text.String())
	}
	if err == nil && !fine {
		return cli.ErrReported
	}
	return err
}

func warn(cmd *cobra.Command, warnings ...string) {
	for _, warning := range warnings {
		cmd.PrintErrln("warning:", cli.Text(warning))
	}
}
