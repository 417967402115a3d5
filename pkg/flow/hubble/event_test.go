package hubble

import (
	"fmt"
	"testing"
	"time"

	flowpb "github.com/cilium/cilium/api/v1/flow"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/netreap/netreap/pkg/flow/record"
)

func TestRead(t *testing.T) {
	const (
		forward = `"is_reply": false, "event_type": {"type": 4}, `
		reply   = `"is_reply": true, "event_type": {"type": 4}, `
		arrives = `"trace_observation_point": "TO_ENDPOINT", `
		leaves  = `"trace_observation_point": "TO_OVERLAY", "source": {"ID": 7}, `
		udp     = `"l4": {"UDP": {"source_port": 40000, "destination_port": 80}}`
	)
	tcp := func(flags string) string {
		return `"l4": {"TCP": {"source_port": 40000, "destination_port": 80, "flags": {` + flags + `}}}`
	}
	syn, ack := tcp(`"SYN": true`), tcp(`"ACK": true`)
	seen := func(sign record.Sign, side, server string) string { return fmt.Sprint(sign, " ", side, " ", server) }
	const server, client = "10.0.0.2:80", "10.0.0.1:40000"
	for fields, want := range map[string]string{
		forward + arrives + syn: seen(record.Opening, "ingress", server),
		forward + leaves + syn:  seen(record.Opening, "egress", server),
		forward + leaves + ack:  seen(record.Ongoing, "egress", server),
		forward + leaves + udp:  seen(record.Opening, "egress", server),
		forward + leaves + `"trace_reason": "ESTABLISHED", ` + udp:                                       seen(record.Ongoing, "egress", server),
		forward + leaves + `"l4": {"ICMPv4": {"type": 8}}`:                                               seen(record.Opening, "egress", "10.0.0.2:8"),
		reply + leaves + tcp(`"SYN": true, "ACK": true`):                                                 seen(record.Answer, "", client),
		reply + arrives + udp:                                                                            seen(record.Answer, "", client),
		`"verdict": "DROPPED", "drop_reason_desc": "POLICY_DENY", "traffic_direction": "EGRESS", ` + syn: seen(record.Drop, "egress", server),
		`"verdict": "DROPPED", "drop_reason_desc": "POLICY_DENIED", ` + ack:                              seen(record.LateDrop, "ingress", server),

		`"verdict": "DROPPED", "drop_reason_desc": "SERVICE_BACKEND_NOT_FOUND", ` + syn: "",
		reply + arrives + ack:                                         "",
		forward + arrives + tcp(`"RST": true`):                        "",
		forward + arrives + `"l4": {"ICMPv4": {"type": 3}}`:           "",
		forward + `"trace_observation_point": "FROM_OVERLAY", ` + syn: "",
		forward + `"trace_observation_point": "TO_STACK", ` + syn:     "",
	} {
		var f flowpb.Flow
		require.NoError(t, protojson.Unmarshal([]byte(`{"IP": {"source": "10.0.0.1", "destination": "10.0.0.2"}, `+fields+`}`), &f))
		got := ""
		if e, tells := read(&f, time.Time{}); tells {
			got = seen(e.Sign, string(e.Side), e.Server.String())
		}
		assert.Equal(t, want, got, fields)
	}
}
