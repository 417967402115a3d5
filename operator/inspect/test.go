package inspect

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/operator/manage"
	"github.com/netreap/netreap/operator/offline"
	"github.com/netreap/netreap/pkg/explain/inquiry"
	"github.com/netreap/netreap/pkg/policy/expect"
)

// mostFailures is how many of one test's wrong connections are shown.
const mostFailures = 10

// testResult is one item of a test file.
type testResult struct {
	File   string `json:"file"`
	Line   int    `json:"line"`
	Name   string `json:"name"`
	Expect string `json:"expect"`
	// Error says why it could not be judged.
	Error string `json:"error,omitempty"`
	// Judged counts the test's connections, and Wrong those that did not fare as expected. Failures lists the first wrong ones.
	Judged   int                  `json:"judged"`
	Wrong    int                  `json:"wrong"`
	Failures []inquiry.Connection `json:"failures,omitempty"`
}

// TestCommand returns `netreap policy test`.
func TestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "test FILE...",
		Short: "Check that the connections in test files are allowed or denied",
		Long: "Check that the connections in test files are allowed or denied. A file is a list of tests:\n\n" +
			"  - {from: shop/web, to: shop/db, port: 5432, expect: allowed}\n" +
			"  - {from: \"*\", fromExcept: [pay/*, \"node:*\"], to: pay/db, expect: denied}\n\n" +
			"The status is 0 if all pass, 1 if one fails, and 2 if one cannot be judged, as when it names no job.\n\n" + sceneHelp,
		Example: "  netreap policy test tests.yaml -f policies/ --job jobs/ --junit report.xml\n  netreap policy test tests.yaml",
		Args:    cli.Args(cobra.MinimumNArgs(1)),
	}
	scene, output := sceneFlags(cmd), cli.OutputFlag(cmd)
	junit := cmd.Flags().String("junit", "", "also write the results to this `file`, as JUnit XML")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		defer scene.survey.Close()
		results, err := runTests(cmd, scene, paths)
		if err != nil {
			// The JUnit file is written even so, or one from an earlier run would pass for this run's.
			results = []testResult{{File: paths[0], Name: "reading the files and the cluster", Error: err.Error()}}
		}
		if *junit != "" {
			err = errors.Join(err, writeJUnit(*junit, results))
		}
		if err != nil {
			return cli.Usagef("%w", err)
		}
		failed, broken := tally(results)
		if err = show(cmd, output, results, failed+broken == 0, writeTests); broken > 0 && errors.Is(err, cli.ErrReported) {
			return cli.Usagef("%d of the tests could not be judged", broken)
		}
		return err
	}
	return cmd
}

func runTests(cmd *cobra.Command, scene *scene, paths []string) (results []testResult, err error) {
	var tests []expect.Test
	services := false
	for _, path := range paths {
		data, err := offline.ReadFile(cmd, path)
		if err != nil {
			return nil, err
		}
		more, err := expect.Parse(data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		for _, test := range more {
			tests, results = append(tests, test), append(results, testResult{File: path, Line: test.Line, Name: test.Title(), Expect: inquiry.Word(test.Allowed)})
			for _, to := range test.To {
				services = services || !strings.Contains(to.Text, "/")
			}
		}
	}
	c, err := scene.read(cmd, services && len(scene.jobPaths) > 0)
	if err != nil {
		return nil, err
	}
	if c.OnlyKnown = true; c.IsCluster() {
		idle, err := manage.IdleWorkloads(cmd.Context(), c.Fleet, c.Running)
		if err != nil {
			warn(cmd, "jobs that are between runs are left out: "+err.Error())
		}
		if err := c.AddIdle(idle); err != nil {
			return nil, err
		}
	}
	var judged []inquiry.Connection
	for i, test := range tests {
		err := c.Test(cmd.Context(), test, func(one inquiry.Connection) {
			r := &results[i]
			if r.Judged++; one.Unsettled || one.Allowed != test.Allowed {
				if r.Wrong++; r.Wrong <= mostFailures {
					r.Failures = append(r.Failures, one)
				}
			}
			if r.Judged <= mostFailures {
				judged = append(judged, one)
			}
		})
		if err == nil && results[i].Judged == 0 {
			err = errors.New("it names no connection: see fromExcept, toExcept, port and via")
		}
		if err != nil {
			results[i].Error = err.Error()
		}
	}
	c.WarnOfNodes(judged)
	return results, nil
}

func tally(results []testResult) (failed, broken int) {
	for _, r := range results {
		if r.Error != "" {
			broken++
		} else if r.Wrong > 0 {
			failed++
		}
	}
	return failed, broken
}

// details is what went wrong, with the rules that decided.
func (r testResult) details() string {
	var p page
	if r.Error != "" {
		p.line("%s", r.Error)
	}
	writeExplanation(&p, inquiry.Explanation{Connections: r.Failures})
	if more := r.Wrong - len(r.Failures); more > 0 {
		p.line("and %d more connections", more)
	}
	return p.String()
}

func (r testResult) summary() string {
	return cmp.Or(r.Error, fmt.Sprintf("%d of %d connections are not %s", r.Wrong, r.Judged, r.Expect))
}

func writeTests(p *page, results []testResult) {
	judged := 0
	for _, r := range results {
		switch judged += r.Judged; {
		case r.Error != "":
			p.line("ERROR %s:%d: %s: %s", r.File, r.Line, r.Name, r.Error)
		case r.Wrong > 0:
			p.line("FAIL %s:%d: %s: %s", r.File, r.Line, r.Name, r.summary())
			for line := range strings.Lines(r.details()) {
				p.WriteString("  " + line)
			}
		}
	}
	failed, broken := tally(results)
	p.line("%d passed, %d failed, %d not judged; %d connections", len(results)-failed-broken, failed, broken, judged)
}
