package cli

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/pkg/printable"
)

// Output is the value of -o.
type Output string

// OutputFlag adds -o to cmd.
func OutputFlag(cmd *cobra.Command) *Output {
	output := Output("text")
	cmd.Flags().VarP(&output, "output", "o", "output format: text or json")
	return &output
}

// Set implements pflag.Value.
func (o *Output) Set(value string) error {
	if value != "text" && value != "json" {
		return errors.New("use text or json")
	}
	*o = Output(value)
	return nil
}

func (o *Output) String() string { return string(*o) }

// Type implements pflag.Value.
func (*Output) Type() string { return "format" }

// JSON says whether -o json was given.
func (o *Output) JSON() bool { return *o == "json" }

// Show prints value for -o json, and otherwise text.
func Show[T any](cmd *cobra.Command, output *Output, value T, text string) error {
	if output.JSON() {
		return PrintJSON(cmd.OutOrStdout(), value)
	}
	_, err := fmt.Fprint(cmd.OutOrStdout(), text)
	return err
}

// PrintJSON writes value as indented JSON, with everything unprintable escaped.
func PrintJSON[T any](w io.Writer, value T) error { return printJSON(w, value, "  ") }

// PrintJSONLine is PrintJSON on one line.
func PrintJSONLine[T any](w io.Writer, value T) error { return printJSON(w, value, "") }

func printJSON[T any](w io.Writer, value T, indent string) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	// The encoder escapes only the controls below the space, and a terminal obeys others too.
	out := bufio.NewWriter(w)
	for _, r := range text.String() {
		if r <= '~' || strconv.IsPrint(r) {
			_, _ = out.WriteRune(r) // Flush reports the error.
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(out, `\u%04x`, unit)
		}
	}
	return out.Flush()
}

// Text makes users' text safe for a terminal, by quoting it if it holds anything unprintable.
func Text(s string) string { return printable.Text(s) }

// Table is rows of cells, the heading first.
type Table [][]string

// Add appends a row.
func (t *Table) Add(cells ...string) { *t = append(*t, cells) }

// String aligns the columns, and makes each cell safe for a terminal.
func (t Table) String() string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range t {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = Text(cmp.Or(cell, "-"))
		}
		_, _ = fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	// A strings.Builder takes every write.
	_ = w.Flush()
	return text.String()
}
