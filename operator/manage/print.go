package manage

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/policy/rollout"
)

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func warn(cmd *cobra.Command, subject string, warnings ...string) {
	for _, warning := range warnings {
		cmd.PrintErrf("warning: %s: %s\n", cli.Text(subject), cli.Text(warning))
	}
}

// findings prints warnings and refusals as they are found, and counts the refusals.
type findings struct {
	cmd     *cobra.Command
	refused int
}

func (f *findings) Warn(subject string, warnings ...string) { warn(f.cmd, subject, warnings...) }

func (f *findings) Refuse(subject string, reason error) {
	f.refused++
	f.cmd.PrintErrf("%s: %s\n", cli.Text(subject), cli.Text(reason.Error()))
}

// progressBar redraws one line of a terminal, and is silent elsewhere.
type progressBar struct{ out io.Writer }

func newProgressBar(cmd *cobra.Command) progressBar {
	if isTerminal(cmd.ErrOrStderr()) {
		return progressBar{cmd.ErrOrStderr()}
	}
	return progressBar{io.Discard}
}

func (b progressBar) show(e *rollout.Enforcement) {
	const width = 30
	done := width * e.Enforcing / max(e.Total, 1)
	_, _ = fmt.Fprintf(b.out, "\r\x1b[K[%-*s] %d of %d nodes", width, strings.Repeat("=", done), e.Enforcing, e.Total)
}

func (b progressBar) clear() { _, _ = io.WriteString(b.out, "\r\x1b[K") }
