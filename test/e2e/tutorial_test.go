//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/test/lab"
	"github.com/netreap/netreap/test/tools"
)

var (
	consoleBlock = regexp.MustCompile("(?s)```console\n(.*?)```")
	// looksOnly are the commands that a reader would repeat until the cluster has got there.
	looksOnly = regexp.MustCompile(` (alloc logs|service list|flows)\b`)
)

// TestTutorial runs each command of docs/quick-start.md in a shell, as it is written there, and wants the output that is shown.
func TestTutorial(t *testing.T) {
	if os.Geteuid() != 0 {
		tools.Need(t, lab.ErrNeedsRoot)
	}
	text := shippedFile(t, "docs/quick-start.md")
	require.NotContains(t, text, "```sh", "such a block would not be run")
	t.Cleanup(func() { require.NoError(t, lab.Down("tutorial")) })
	definitions, ran := "", 0
	for _, block := range consoleBlock.FindAllStringSubmatch(text, -1) {
		for _, step := range strings.Split("\n"+block[1], "\n$ ")[1:] {
			command, shown, _ := strings.Cut(step, "\n")
			if strings.Contains(command, "() {") {
				definitions += command + "\n"
				continue
			}
			run := func() error {
				shell := exec.CommandContext(t.Context(), "bash", "-c", definitions+command)
				shell.Dir = checkoutPath(t, ".")
				output, err := shell.CombinedOutput()
				// The tutorial says so where a command is meant to fail.
				if fails := strings.HasSuffix(command, "# fails"); (err != nil) != fails || !shownPattern(shown).Match(output) {
					return errors.Join(err, fmt.Errorf("$ %s\n%s\nThe tutorial shows:\n%s", command, output, shown))
				}
				t.Logf("$ %s\n%s", command, output)
				return nil
			}
			if ran++; looksOnly.MatchString(command) {
				awaitThat(t, command, run)
			} else {
				require.NoError(t, run())
			}
		}
	}
	require.Greater(t, ran, 10)
}

// shownPattern wants the lines in that order, among any others. In a line, … matches any text, and spaces any number of spaces.
func shownPattern(shown string) *regexp.Regexp {
	var lines []string
	for line := range strings.Lines(strings.TrimSpace(shown)) {
		words := strings.Fields(strings.ReplaceAll(regexp.QuoteMeta(line), "…", ".*"))
		lines = append(lines, `^ *`+strings.Join(words, " +")+` *$`)
	}
	return regexp.MustCompile("(?m)" + strings.Join(lines, "(?s:.*)"))
}
