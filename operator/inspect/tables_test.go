package inspect

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/cells/api"
)

func TestTablesKeepUsersTextFromTheTerminal(t *testing.T) {
	table := api.Table{Columns: []string{"Name", "Meta"}, Rows: [][]string{{"café", "a\x1b[2J\tb\n"}, {"\u009b2J\x7f\u202e\U000e0041", ""}}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(table) }))
	defer server.Close()
	run := func(format string) string {
		var out strings.Builder
		cmd := tablesCommand()
		cmd.SetOut(&out)
		cmd.SetArgs([]string{"jobs", "-o", format, "--api-address", server.Listener.Addr().String()})
		require.NoError(t, cmd.Execute())
		require.Regexp(t, `^[ -~é\n]+$`, out.String())
		return out.String()
	}

	require.Equal(t, []string{"NAME", "META", "café", `"a\x1b[2J\tb\n"`, `"\u009b2J\x7f\u202e\U000e0041"`, "-"}, strings.Fields(run("text")))
	var decoded api.Table
	require.NoError(t, json.Unmarshal([]byte(run("json")), &decoded))
	require.Equal(t, table, decoded)
}
