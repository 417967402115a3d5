package inspect

import (
	"net/url"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/cells/api"
	"github.com/netreap/netreap/operator/cli"
)

func tablesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tables [NAME]",
		Short: "List the running operator's tables, or print one",
		Long: "List the tables in which the operator on this node keeps its state, or print the rows of one.\n" +
			"They are for looking into a problem: names and columns may change with a release.",
		Example: "  netreap tables\n  netreap tables endpoints -o json",
		Args:    cli.Args(cobra.MaximumNArgs(1)),
	}
	api.Config{APIAddress: api.DefaultAddress}.Flags(cmd.Flags())
	output := cli.OutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			tables, err := ask[[]api.TableSummary](cmd.Context(), cmd.Flags(), "/v1/tables")
			if err != nil {
				return adviseIfAbsent(err)
			}
			return show(cmd, output, tables, true, writeTableList)
		}
		table, err := ask[api.Table](cmd.Context(), cmd.Flags(), "/v1/tables/"+url.PathEscape(args[0]))
		if err != nil {
			return adviseIfAbsent(err)
		}
		return show(cmd, output, table, true, writeTable)
	}
	return cmd
}

func writeTableList(p *page, tables []api.TableSummary) {
	var rows [][]string
	for _, table := range tables {
		rows = append(rows, []string{table.Name, strconv.Itoa(table.Count), strings.Join(table.Columns, ", ")})
	}
	p.table("TABLE,ROWS,COLUMNS", rows)
}

// writeTable prints the heading even with no rows.
func writeTable(p *page, table api.Table) {
	var heading []string
	for _, column := range table.Columns {
		heading = append(heading, strings.ToUpper(column))
	}
	p.WriteString(append(cli.Table{heading}, table.Rows...).String())
}
