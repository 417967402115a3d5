package api

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/cilium/statedb"
	"github.com/cilium/statedb/index"
	"github.com/stretchr/testify/require"
)

type entry struct{ Name, Secret string }

// jobs makes a table of count rows, and calls rendered for each row that is turned into text.
func jobs(t *testing.T, count int, rendered func()) *statedb.DB {
	db := statedb.New()
	table, err := statedb.NewTableAny(db, "jobs",
		func() []string { return []string{"Name"} },
		func(j entry) []string { rendered(); return []string{j.Name} },
		statedb.Index[entry, string]{
			Name: "name", Unique: true, FromKey: index.String,
			FromObject: func(j entry) index.KeySet { return index.NewKeySet(index.String(j.Name)) },
		})
	require.NoError(t, err)
	txn := db.WriteTxn(table)
	defer txn.Commit()
	for i := range count {
		_, _, err := table.Insert(txn, entry{Name: fmt.Sprintf("job-%05d", i), Secret: "s3cret"})
		require.NoError(t, err)
	}
	return db
}

func TestTableRoutes(t *testing.T) {
	for _, c := range []struct {
		rows                int
		method, path, token string
		status              int
		want                string
	}{
		{2, "GET", "/v1/tables", token, http.StatusOK, `[{"name":"jobs","columns":["Name"],"count":2}]`},
		{2, "GET", "/v1/tables/jobs", token, http.StatusOK, `{"columns":["Name"],"rows":[["job-00000"],["job-00001"]]}`},
		{0, "GET", "/v1/tables/jobs", token, http.StatusOK, `{"columns":["Name"],"rows":[]}`},
		{2, "GET", "/v1/tables/job", token, http.StatusNotFound, `no table "job": use one of jobs`},
		{2, "GET", "/v1/tables", "", http.StatusUnauthorized, "token"},
		{2, "GET", "/v1/tables/jobs", "", http.StatusUnauthorized, "token"},
		{2, "DELETE", "/v1/tables/jobs", token, http.StatusMethodNotAllowed, ""},
	} {
		request, response := httptest.NewRequest(c.method, c.path, nil), httptest.NewRecorder()
		request.Header.Set("Authorization", "Bearer "+c.token)
		guard(tokenFile(t, token), slog.New(slog.DiscardHandler), routes(sources{DB: jobs(t, c.rows, func() {})})).ServeHTTP(response, request)
		require.Equal(t, c.status, response.Code, "%+v", c)
		if c.status == http.StatusOK {
			require.JSONEq(t, c.want, response.Body.String())
		} else {
			require.Contains(t, response.Body.String(), c.want)
		}
	}
}

func TestALargeTableIsNotHeldInMemory(t *testing.T) {
	const count = 50_000
	response := httptest.NewRecorder()
	var sent, unsent, mostUnsent int
	db := jobs(t, count, func() {
		if response.Body.Len() > sent {
			sent, unsent = response.Body.Len(), 0
		}
		unsent++
		mostUnsent = max(mostUnsent, unsent)
	})
	routes(sources{DB: db}).ServeHTTP(response, httptest.NewRequest("GET", "/v1/tables/jobs", nil))

	var table Table
	require.NoError(t, json.Unmarshal(response.Body.Bytes(), &table))
	require.Len(t, table.Rows, count)
	require.Less(t, mostUnsent, 1000)
}
