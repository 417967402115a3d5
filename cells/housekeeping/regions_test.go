package housekeeping

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/report"
)

func TestANodeThatNamesNoRegionIsOursOnlyIfThereIsNoOther(t *testing.T) {
	in := func(region string) member { return member{Registration: report.Registration{Region: region}} }
	for _, c := range []struct {
		federated string
		members   []member
		want      bool
	}{
		{`["east"]`, []member{in("east"), in("")}, true},
		{`["east", "west"]`, []member{in("east"), in("")}, false},
		{`["east"]`, []member{in("west"), in("")}, false},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, c.federated) }))
		t.Cleanup(server.Close)
		client, err := nomad.NewClientFor(&api.Config{Address: server.URL, Region: "east"}, "")
		require.NoError(t, err)
		isOurs, err := cluster{nomad: client}.inOwnRegion(t.Context(), c.members)
		require.NoError(t, err)
		assert.Equal(t, []bool{true, false, c.want}, []bool{isOurs(in("east")), isOurs(in("west")), isOurs(in(""))}, "%+v", c)
	}
}
