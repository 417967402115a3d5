package api

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/cilium/statedb"
)

// TableSummary is one entry of the answer at /v1/tables.
type TableSummary struct {
	Name    string   `json:"name"`
	Columns []string `json:"columns"`
	Count   int      `json:"count"`
}

// Table is the answer at /v1/tables/NAME. It holds the columns that a table
// shows, and not its objects, which may have more of a job than anyone should see.
type Table struct {
	Columns []string   `json:"columns"`
	Rows    [][]string `json:"rows"`
}

func summarizeTables(db *statedb.DB) []TableSummary {
	txn, summaries := db.ReadTxn(), []TableSummary{}
	for _, meta := range db.GetTables(txn) {
		summaries = append(summaries, TableSummary{Name: meta.Name(), Columns: statedb.AnyTable{Meta: meta}.TableHeader(), Count: meta.NumObjects(txn)})
	}
	slices.SortFunc(summaries, func(a, b TableSummary) int { return strings.Compare(a.Name, b.Name) })
	return summaries
}

// tableRows writes a Table row by row from a snapshot, so that it neither
// copies a large table nor holds up those who write to it.
func tableRows(db *statedb.DB) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		txn, name := db.ReadTxn(), r.PathValue("name")
		table := statedb.AnyTable{Meta: db.GetTable(txn, name)}
		if table.Meta == nil {
			var names []string
			for _, summary := range summarizeTables(db) {
				names = append(names, summary.Name)
			}
			http.Error(w, fmt.Sprintf("there is no table %q: use one of %s", name, strings.Join(names, ", ")), http.StatusNotFound)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		// After its first error, out fails every write: the client has gone.
		out := bufio.NewWriter(w)
		encoder := json.NewEncoder(out)
		fmt.Fprint(out, `{"columns":`)
		_ = encoder.Encode(table.TableHeader())
		fmt.Fprint(out, `,"rows":[`)
		separator := ""
		for object := range table.All(txn) {
			fmt.Fprint(out, separator)
			if encoder.Encode(table.TableRow(object)) != nil {
				return
			}
			separator = ","
		}
		fmt.Fprintln(out, "]}")
		_ = out.Flush()
	})
}
