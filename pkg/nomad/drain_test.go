package nomad_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/nomad"
)

func TestWhenANodeIsDrained(t *testing.T) {
	node := func(status, eligibility, lastDrain string) string {
		return fmt.Sprintf(`{"Status": %q, "SchedulingEligibility": %q, "LastDrain": %s, "ModifyIndex": 7}`, status, eligibility, lastDrain)
	}
	drained, down := node("ready", "ineligible", "{}"), node("down", "ineligible", "{}")
	for name, c := range map[string]struct {
		node, allocations      string
		filtered, before, want bool
	}{
		"all its tasks have ended":         {node: drained, allocations: `{"ClientStatus": "complete"}`, want: true},
		"a job still runs":                 {node: drained, allocations: `{"ClientStatus": "running", "DesiredStatus": "stop"}`, before: true},
		"a lost job may":                   {node: drained, allocations: `{"ClientStatus": "lost"}`},
		"the token may hide one":           {node: drained, filtered: true},
		"it is only ineligible":            {node: node("ready", "ineligible", "null")},
		"it is eligible again":             {node: node("ready", "eligible", "{}"), before: true},
		"it is down, and was not drained":  {node: node("down", "eligible", "null")},
		"it was drained while it was down": {node: down},
		"it went down after its drain":     {node: down, before: true, want: true},
		"it was purged after its drain":    {before: true, want: true},
		"it was purged":                    {},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				switch {
				case r.URL.Path == "/v1/node/n/allocations":
					fmt.Fprintf(w, "[%s]", c.allocations)
				case r.URL.Path == "/v1/node/n" && c.node != "":
					fmt.Fprint(w, c.node)
				case r.URL.Path == "/v1/node/n":
					http.Error(w, "node not found", http.StatusNotFound)
				case c.filtered:
					http.Error(w, "Permission denied", http.StatusForbidden)
				default:
					http.Error(w, "job not found", http.StatusNotFound)
				}
			}))
			defer server.Close()
			client, err := nomad.NewClientFor(&api.Config{Address: server.URL}, "")
			require.NoError(t, err)
			got, err := client.Drain(t.Context(), "n", nomad.Drain{Done: c.before})
			require.Equal(t, c.filtered, err != nil, "%v", err)
			require.Equal(t, c.want, got.Done)
		})
	}
}
