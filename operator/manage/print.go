package manage

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/netreap/netreap/operator/cli"
)

// table is rows of cells, the heading first.
type table [][]string

func (t *table) add(cells ...string) { *t = append(*t, cells) }

func (t table) String() string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range t {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cli.Text(cmp.Or(cell, "-"))
		}
		_, _ = fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	// A strings.Builder takes every write.
	_ = w.Flush()
	return text.String()
}

// show prints value for -o json, and otherwise text.
func show[T any](cmd *cobra.Command, output *cli.Output, value T, text string) error {
	if output.JSON() {
		return cli.PrintJSON(cmd.OutOrStdout(), value)
	}
	_, err := fmt.Fprint(cmd.OutOrStdout(), text)
	return err
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
