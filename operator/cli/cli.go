// Package cli holds what netreap's commands share: exit statuses and
// output formats.
package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

// ErrReported ends a command with status 1 after it has printed its findings.
var ErrReported = errors.New("findings were reported")

// UsageError ends a command with status 2.
type UsageError struct{ error }

// Usagef makes a UsageError.
func Usagef(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }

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

// PrintJSON writes value as indented JSON.
func PrintJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// Text makes users' text safe for a terminal, by quoting it if it holds anything unprintable.
func Text(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return s
	}
	return strconv.Quote(s)
}
