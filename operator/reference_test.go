package main

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/operator/settings"
)

var updateReference = flag.Bool("update", false, "rewrite docs/reference.md")

const (
	referenceFile    = "../docs/reference.md"
	referenceCommand = "go test ./operator -run TestReference -update"
	referenceHead    = `# Settings, commands and metrics

Generated from the program by ` + "`" + referenceCommand + "`" + `.

## Settings

A setting comes from its flag, then from the environment (` + "`--gc-grace` is `%s`" + `), then from the config file
(` + "`gc-grace: 10m`" + `), then from what the agent reports, then from its default. With no ` + "`--config`" + `, the file is the one that a join has
left: for the operator the client's, and for a command the author's, else the server's, else the client's. ` + "`CILIUM_SOCK`, `NOMAD_*` and `CONSUL_*`" + `
mean what they do to those programs' own clients.

`
)

func TestReferenceIsCurrent(t *testing.T) {
	root := newRoot()
	var page strings.Builder
	fmt.Fprintf(&page, referenceHead, settings.EnvName("gc-grace"))
	page.WriteString(flagTable(root.LocalFlags(), func(*pflag.Flag) bool { return true }))
	page.WriteString("\n## Commands\n\nThe exit status is 0 when all is well, 1 for a finding or a failure, and 2 for wrong usage. `-` is standard input.\n")
	describeCommands(&page, root, root)
	page.WriteString("\n## Metrics\n\nServed at `/metrics` on `--metrics-address`, beside the usual `go_*` and `process_*` series.\n\n")
	page.WriteString("| metric | type | labels | meaning |\n|---|---|---|---|\n" + strings.Join(metricRows(t), ""))

	if *updateReference {
		require.NoError(t, os.WriteFile(referenceFile, []byte(page.String()), 0o644))
	}
	stored, err := os.ReadFile(referenceFile)
	require.NoError(t, err)
	require.Equal(t, page.String(), string(stored), "docs/reference.md is stale: run %s", referenceCommand)
}

func tableRow(cells ...string) string {
	escape := strings.NewReplacer("|", `\|`, "<", "&lt;", "\n", " ")
	for i := range cells {
		cells[i] = escape.Replace(cells[i])
	}
	return "| " + strings.Join(cells, " | ") + " |\n"
}

func flagTable(flags *pflag.FlagSet, wanted func(*pflag.Flag) bool) (rows string) {
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden || !wanted(f) {
			return
		}
		kind, usage := pflag.UnquoteUsage(f)
		name, preset := "`"+strings.TrimSpace("--"+f.Name+" "+strings.ToUpper(kind))+"`", ""
		if f.Shorthand != "" {
			name = "`-" + f.Shorthand + "`, " + name
		}
		if !slices.Contains([]string{"", "0", "0s", "false", "[]"}, f.DefValue) {
			preset = "`" + f.DefValue + "`"
		}
		rows += tableRow(name, preset, usage)
	})
	if rows == "" {
		return ""
	}
	return "| flag | default | meaning |\n|---|---|---|\n" + rows
}

func describeCommands(page *strings.Builder, root, parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		if cmd.Hidden {
			continue
		}
		text := cmd.Long
		if text == "" {
			text = cmd.Short + "."
		}
		fmt.Fprintf(page, "\n### `%s %s`\n\n%s\n", parent.CommandPath(), cmd.Use, strings.TrimSpace(text))
		if cmd.Example != "" {
			fmt.Fprintf(page, "\n```sh%s\n```\n", strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n"))
		}
		var shared []string
		own := flagTable(cmd.LocalFlags(), func(f *pflag.Flag) bool {
			if root.Flags().Lookup(f.Name) != nil {
				shared = append(shared, "`--"+f.Name+"`")
				return false
			}
			return true
		})
		if own != "" {
			page.WriteString("\n" + own)
		}
		if len(shared) > 0 {
			fmt.Fprintf(page, "\nIt takes these [settings](#settings): %s.\n", strings.Join(shared, ", "))
		}
		describeCommands(page, root, cmd)
	}
}

// metricRows reads the cells' source, since no one process serves every series:
// each call of gauge or counter, and each literal of Prometheus's options.
func metricRows(t *testing.T) (rows []string) {
	literal := func(e ast.Expr) string {
		text, ok := e.(*ast.BasicLit)
		require.True(t, ok, "a metric's name, help and label names must be literals")
		value, err := strconv.Unquote(text.Value)
		require.NoError(t, err)
		return value
	}
	selected := func(e ast.Expr) string {
		if selector, ok := e.(*ast.SelectorExpr); ok {
			return selector.Sel.Name
		}
		return ""
	}
	files, err := filepath.Glob("../cells/*/*.go")
	require.NoError(t, err)
	for _, name := range slices.DeleteFunc(files, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
		require.NoError(t, err)
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.CallExpr:
				if kind := selected(node.Fun); kind == "gauge" || kind == "counter" {
					var labels []string
					for pair := range slices.Chunk(node.Args[3:], 2) {
						labels = append(labels, "`"+literal(pair[0])+"`")
					}
					rows = append(rows, tableRow("`netreap_"+literal(node.Args[0])+"`", kind, strings.Join(labels, ", "), literal(node.Args[1])))
				}
			case *ast.CompositeLit:
				if kind := selected(node.Type); slices.Contains([]string{"CounterOpts", "GaugeOpts", "HistogramOpts"}, kind) {
					fields := map[string]ast.Expr{}
					for _, element := range node.Elts {
						field := element.(*ast.KeyValueExpr)
						fields[field.Key.(*ast.Ident).Name] = field.Value
					}
					rows = append(rows, tableRow("`"+literal(fields["Name"])+"`", strings.ToLower(strings.TrimSuffix(kind, "Opts")), "", literal(fields["Help"])))
				}
			}
		}
	}
	require.NotEmpty(t, rows)
	slices.Sort(rows)
	return rows
}
