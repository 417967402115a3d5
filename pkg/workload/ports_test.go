package workload

import (
	"encoding/json"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// jobWith has the ports http (to 8080), same (with no to) and admin (static), and one service in Nomad's JSON.
func jobWith(t *testing.T, service string, onTask bool) (job Job) {
	t.Helper()
	services := `"Services": [` + service + `]`
	if onTask {
		services = `"Tasks": [{` + services + `}]`
	}
	require.NoError(t, json.Unmarshal([]byte(`{"ID": "shop", "TaskGroups": [{"Name": "web", `+services+`, "Networks": [{"Mode": "cni/cilium",
		"ReservedPorts": [{"Label": "admin", "Value": 9000}], "DynamicPorts": [{"Label": "http", "To": 8080}, {"Label": "same", "To": -1}]}]}]}`), &job))
	return job
}

func TestCheckedPorts(t *testing.T) {
	chosen := []Port{{"admin", 9000, 0, "192.0.2.1"}, {"http", 21000, 8080, "192.0.2.1"}, {"same", 22000, -1, "192.0.2.1"}}
	for service, want := range map[string][]uint16{
		`"PortLabel": "http", "Checks": [{"Type": "http"}, {"Type": "tcp"}]`:                           {8080},
		`"PortLabel": "http", "Provider": "consul", "Checks": [{"Type": "grpc", "PortLabel": "same"}]`: {22000},
		`"PortLabel": "http", "Checks": [{"Type": "TCP", "PortLabel": "admin"}]`:                       {9000},
		`"PortLabel": "http", "Checks": [{"Type": "http", "AddressMode": "alloc"}]`:                    {8080},
		`"PortLabel": "81", "Checks": [{"Type": "tcp", "AddressMode": "alloc_ipv6"}]`:                  {81},
		`"PortLabel": "${NOMAD_META_port}", "Checks": [{"Type": "tcp"}]`:                               {0},
		`"PortLabel": "http", "Checks": [{"Type": "script"}]`:                                          nil,
		`"PortLabel": "443", "Address": "example.com", "Checks": [{"Type": "tcp"}]`:                    nil,
		`"PortLabel": "http"`: nil,
	} {
		for _, onTask := range []bool{false, true} {
			var got []uint16
			for _, check := range jobWith(t, "{"+service+"}", onTask).Exposure("web", chosen).Checks {
				assert.Equal(t, "shop-web", check.Service)
				got = append(got, check.Port)
			}
			assert.Equal(t, want, got, service)
		}
	}
}

func TestAServiceAdvertisesTheMappedPortUnlessItNamesTheAllocation(t *testing.T) {
	for mode, want := range map[string][]string{"": {"s"}, "auto": {"s"}, "host": {"s"}, "alloc": nil, "alloc_ipv6": nil} {
		job := jobWith(t, `{"Name": "s", "PortLabel": "http", "AddressMode": "`+mode+`"}`, false)
		assert.Equal(t, []MappedPort{{"http", netip.MustParseAddr("192.0.2.1"), 21000, 8080, want}},
			job.Exposure("web", []Port{{"http", 21000, 8080, "192.0.2.1"}}).Mapped, mode)
		assert.Equal(t, []MappedPort{{Label: "admin", Port: 9000, To: 9000}, {Label: "http", To: 8080, Services: want}, {Label: "same"}},
			job.Exposure("web", nil).Mapped, "before Nomad has chosen")
	}
}
