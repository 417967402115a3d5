// Package hubble reads the events of a local agent that tell of connections.
package hubble

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"time"

	flowpb "github.com/cilium/cilium/api/v1/flow"
	"github.com/cilium/cilium/api/v1/observer"
	monitor "github.com/cilium/cilium/pkg/monitor/api"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/fieldmaskpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// Socket is where an agent with that socket of its own serves Hubble.
func Socket(agentSocket string) string {
	return filepath.Join(filepath.Dir(agentSocket), "hubble.sock")
}

const (
	// window is how many bytes the agent may send ahead.
	window = 1 << 20
	// gather is how long events collect in the socket between reads. Waking for each would cost more than all the rest.
	gather = 20 * time.Millisecond
)

// Stream is the events from some time on.
type Stream struct {
	conn   *grpc.ClientConn
	events grpc.ServerStreamingClient[observer.GetFlowsResponse]
}

// Open starts with the events after since that the agent still has. The stream ends with ctx.
func Open(ctx context.Context, socket string, since time.Time) (*Stream, error) {
	conn, err := grpc.NewClient("passthrough:///hubble", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(window),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
			return &gathering{Conn: conn}, err
		}))
	if err != nil {
		return nil, err
	}
	s, client := &Stream{conn: conn}, observer.NewObserverClient(conn)
	// A stream opens before the agent has looked at it.
	if _, err = client.ServerStatus(ctx, &observer.ServerStatusRequest{}); err == nil {
		s.events, err = client.GetFlows(ctx, request(since))
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("asking Hubble at %s: %w", socket, err)
	}
	return s, nil
}

// Close frees the connection.
func (s *Stream) Close() { _ = s.conn.Close() }

// Next waits for an event that tells of a connection, or of lost ones.
func (s *Stream) Next() (Event, error) {
	for {
		response, err := s.events.Recv()
		if err != nil {
			return Event{}, fmt.Errorf("reading from Hubble: %w", err)
		}
		if lost := response.GetLostEvents(); lost != nil {
			return Event{Lost: max(1, lost.GetNumEventsLost())}, nil
		}
		if event, tells := read(response.GetFlow(), response.GetTime().AsTime()); tells {
			return event, nil
		}
	}
}

// request makes the agent filter out the flows that read would ignore, and send only the fields that read uses.
func request(since time.Time) *observer.GetFlowsRequest {
	trace, outside := []*flowpb.EventTypeFilter{{Type: monitor.MessageTypeTrace}}, []string{"reserved:world", "reserved:world-ipv4", "reserved:world-ipv6"}
	notTCP, yes := []string{"udp", "sctp", "icmp"}, []bool{true}
	endings := []*flowpb.TCPFlags{{FIN: true}, {RST: true}}
	forwarded := []flowpb.Verdict{flowpb.Verdict_FORWARDED}
	return &observer.GetFlowsRequest{
		Follow: true, Since: timestamppb.New(since),
		Whitelist: []*flowpb.FlowFilter{
			{EventType: trace, Reply: []bool{false}},
			{EventType: trace, TcpFlags: []*flowpb.TCPFlags{{SYN: true, ACK: true}}},
			{EventType: trace, Reply: yes, Protocol: notTCP, SourceLabel: outside},
			{EventType: trace, Reply: yes, Protocol: notTCP, DestinationLabel: outside},
			{Verdict: []flowpb.Verdict{flowpb.Verdict_DROPPED}},
		},
		// The end of a connection is news only from an outside client, which thereby shows that it is real.
		Blacklist: []*flowpb.FlowFilter{
			{TcpFlags: endings, Verdict: forwarded, SourceLabel: []string{"nomad.job_id", "reserved:host", "reserved:remote-node"}},
		},
		FieldMask: &fieldmaskpb.FieldMask{Paths: []string{
			"time", "verdict", "drop_reason_desc", "Type", "IP", "l4", "is_reply", "traffic_direction", "trace_observation_point", "trace_reason", "event_type",
			"source.ID", "source.identity", "destination.ID", "destination.identity", "destination_names",
		}},
	}
}

// gathering is a connection that pauses before a read, unless the last one found much waiting.
type gathering struct {
	net.Conn
	drained bool
}

func (g *gathering) Read(buffer []byte) (int, error) {
	if g.drained {
		time.Sleep(gather)
	}
	n, err := g.Conn.Read(buffer)
	g.drained = n < len(buffer)/4
	return n, err
}
