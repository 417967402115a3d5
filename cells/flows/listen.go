package flows

import (
	"context"
	"fmt"
	"time"

	"github.com/cilium/cilium/pkg/identity"
	"github.com/cilium/hive/cell"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/flow/hubble"
	"github.com/netreap/netreap/pkg/flow/record"
)

// listen records what Hubble sees, for one run of the agent.
func (f *Flows) listen(ctx context.Context, health cell.Health) error {
	socket, since := hubble.Socket(f.in.Client.Socket()), time.Now()
	deaf := problem{"it cannot read Hubble at " + socket, "start the agent, with --enable-hubble"}
	f.with(func(*record.Recorder) {
		if !f.heard.IsZero() {
			since = f.heard
		}
	})
	stream, err := hubble.Open(ctx, socket, since)
	if err != nil {
		f.setProblem(fromHubble, deaf)
		return err
	}
	defer stream.Close()
	f.with(func(r *record.Recorder) {
		if r.Began(time.Now()); !f.heard.IsZero() {
			r.Gap(flow.Gap{From: f.heard, To: time.Now(), Cause: flow.NotRecording})
		}
		f.heard = time.Time{}
	})
	if _, set, _ := f.began.Get(); !set {
		f.began.Set(time.Now())
	}
	f.listening.Set(struct{}{})
	f.setProblem(fromHubble, problem{})
	health.OK("Recording")

	err = f.read(ctx, stream)
	f.listening.Clear()
	f.with(func(*record.Recorder) { f.heard = time.Now() })
	if ctx.Err() == nil {
		f.setProblem(fromHubble, deaf)
	}
	return err
}

func (f *Flows) read(ctx context.Context, stream *hubble.Stream) error {
	known := parties{client: f.in.Client}
	for {
		event, err := stream.Next()
		if err != nil {
			return err
		}
		if event.Lost > 0 {
			f.lost.Add(event.Lost)
			f.with(func(r *record.Recorder) {
				r.Gap(flow.Gap{From: time.Now(), To: time.Now(), Cause: flow.EventsLost, Lost: event.Lost})
			})
			continue
		}
		f.events.Add(1)
		if event.Sign != record.Answer {
			if event.From, event.To, err = known.both(ctx, event.FromIdentity, event.ToIdentity); err != nil {
				return err
			}
		}
		f.see(event.Sighting)
	}
}

// see hands a sighting to the recorder, unless its end on this node is no endpoint, as with the node's own traffic.
func (f *Flows) see(s record.Sighting) {
	if s.Side == flow.Egress && !s.From.IsEndpoint() || s.Side == flow.Ingress && !s.To.IsEndpoint() {
		return
	}
	if s.To == record.Outside {
		f.names.Name(&s)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.recorder.See(s)
}

// partiesKept is far shorter than it takes the cluster to free an identity and use its number again.
const partiesKept = time.Minute

// parties caches the labels of each identity. The labels in Hubble's events are not used:
// they may be those of the address, whereas a policy judges the packet's identity.
type parties struct {
	client *agent.Client
	known  map[uint32]*record.Party
	since  time.Time
}

func (p *parties) both(ctx context.Context, fromIdentity, toIdentity uint32) (from, to *record.Party, err error) {
	if from, err = p.of(ctx, fromIdentity); err == nil {
		to, err = p.of(ctx, toIdentity)
	}
	return from, to, err
}

func (p *parties) of(ctx context.Context, number uint32) (*record.Party, error) {
	switch id := identity.NumericIdentity(number); {
	case id == identity.ReservedIdentityHost:
		return record.Host, nil
	case id == identity.ReservedIdentityRemoteNode, id == identity.ReservedIdentityKubeAPIServer, id.HasRemoteNodeScope():
		return record.RemoteNode, nil
	case id == identity.IdentityUnknown, id == identity.ReservedIdentityWorld, id == identity.ReservedIdentityWorldIPv4, id == identity.ReservedIdentityWorldIPv6, id.HasLocalScope():
		return record.Outside, nil
	}
	if time.Since(p.since) > partiesKept {
		p.known, p.since = map[uint32]*record.Party{}, time.Now()
	}
	if party := p.known[number]; party != nil {
		return party, nil
	}
	labels, err := p.client.IdentityLabels(ctx, number)
	if agent.IsNotFound(err) {
		// The agent may hear of it in a moment.
		return record.NewParty([]string{"reserved:unknown"}), nil
	} else if err != nil {
		return nil, fmt.Errorf("reading identity %d: %w", number, err)
	}
	p.known[number] = record.NewParty(labels)
	return p.known[number], nil
}
