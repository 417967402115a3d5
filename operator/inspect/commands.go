// Package inspect holds the commands that say what is enforced, and why.
package inspect

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/netreap/netreap/cells/doctor"
	"github.com/netreap/netreap/operator/cli"
)

// Commands returns status, tables, config, doctor, explain and labels.
// settings are the operator's flags, and newDoctor checks them and builds its doctor.
func Commands(settings *pflag.FlagSet, newDoctor func() (*doctor.Doctor, error)) []*cobra.Command {
	return []*cobra.Command{statusCommand(), tablesCommand(), configCommand(settings, newDoctor), doctorCommand(settings, newDoctor), explainCommand(), labelsCommand()}
}

// page is text for a terminal. Its methods line and table quote any value that holds unprintable characters.
type page struct{ strings.Builder }

func (p *page) line(format string, args ...any) {
	for i, arg := range args {
		if text := fmt.Sprint(arg); cli.Text(text) != text {
			args[i] = cli.Text(text)
		}
	}
	fmt.Fprintf(p, format+"\n", args...)
}

// table prints rows, if there are any, under a heading whose columns are joined by commas.
func (p *page) table(heading string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	if p.Len() > 0 {
		p.line("")
	}
	p.WriteString(append(cli.Table{strings.Split(heading, ",")}, rows...).String())
}

// show prints value for -o json, and otherwise what write makes of it. If fine is false, the exit status is 1.
func show[T any](cmd *cobra.Command, output *cli.Output, value T, fine bool, write func(*page, T)) error {
	var text page
	if !output.JSON() {
		write(&text, value)
	}
	err := cli.Show(cmd, output, value, text.String())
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
