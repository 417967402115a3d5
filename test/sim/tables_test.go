package sim_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/cells/api"
)

func TestEveryTableCanBePrinted(t *testing.T) {
	t.Parallel()
	s := newSite(t, 20)
	s.commit(putOp("web", allow("web", "friend")))
	address := s.spawn("--api-address=127.0.0.1:0").address("api")
	s.awaitVerdicts(true, false)
	tables := func(args ...string) []byte {
		out, err := s.Command(s.binary, append([]string{"tables", "--api-address=" + address}, args...)...).CombinedOutput()
		require.NoError(t, err, "%s", out)
		return out
	}

	require.Regexp(t, `\nendpoints +3 +ID, Allocation`, string(tables()))
	require.Contains(t, string(tables("endpoints")), s.web)
	var summaries []api.TableSummary
	require.NoError(t, json.Unmarshal(tables("-o", "json"), &summaries))
	require.NotEmpty(t, summaries)
	for _, summary := range summaries {
		var table api.Table
		require.NoError(t, json.Unmarshal(tables(summary.Name, "-o", "json"), &table))
		require.Equal(t, summary.Columns, table.Columns)
		for _, row := range table.Rows {
			require.Len(t, row, len(table.Columns), summary.Name)
		}
	}
}
