package policy

import (
	"context"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/cells/kvstore"
	agentapi "github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/lockout"
	"github.com/netreap/netreap/pkg/policy/sink"
	"github.com/netreap/netreap/pkg/policydir"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/consul"
)

// hostNode implements lockout.Node for the real node, except for Enforce, which hosts adds.
type hostNode struct {
	*Policies
	sink     sink.Sink
	features policy.Agent
	services []lockout.Service
	machine  lockout.Machine
	// endpoint is the host's. It has no Labels until the agent has named it.
	endpoint agentapi.Endpoint
	note     policydir.Note[hostNote]
	saved    hostNote
}

// hostNote is kept on disk, for an operator that starts while host rules cut the node off.
type hostNote struct {
	lockout.Memory
	lockout.Known
}

func newHostNode(p *Policies, target sink.Sink, run agent.Run, stores kvstore.Connection) *hostNode {
	n := &hostNode{Policies: p, sink: target, features: run.Features, note: policydir.Note[hostNote]{Dir: run.PolicyDir, Name: "netreap.host"}}
	n.machine = lockout.Machine{NodesByCIDR: run.CIDRsMatchNodes, Labels: n.peerLabels}
	var err error
	if n.saved, err = n.note.Read(); err != nil {
		p.Log.Warn("Cannot tell which host rules were on trial", "error", err)
	}
	n.addStore("the kvstore", stores.KV)
	if stores.Policies != stores.KV {
		n.addStore("the policy store", stores.Policies)
	}
	n.services = append(n.services, lockout.Service{Name: "Nomad", Entrances: p.Nomad.Entrances(), Members: briefly(p.Nomad.Members), ClientPort: nomad.RPCPort})
	return n
}

func (n *hostNode) addStore(name string, s store.Store) {
	if at, ok := s.(store.Located); ok {
		n.services = append(n.services, lockout.Service{Name: name, Entrances: at.Entrances(), Members: briefly(at.Members), Relayed: s.Kind() == consul.Kind})
	}
}

func briefly(ask func(context.Context) ([]string, error)) func(context.Context) ([]string, error) {
	return func(ctx context.Context) ([]string, error) {
		ctx, cancel := context.WithTimeout(ctx, lockout.AskTimeout)
		defer cancel()
		return ask(ctx)
	}
}

// Survey implements lockout.Node. What the agent does not tell is left for the trial to find out.
func (n *hostNode) Survey(ctx context.Context) lockout.Site {
	if devices, err := briefly(n.Client.Devices)(ctx); err == nil {
		n.machine.Devices = devices
	}
	site := lockout.Site{Agent: n.features, Labels: []string{policy.LabelHost}}
	if n.findEndpoint(ctx) == nil {
		site.Labels = n.endpoint.Labels
	}
	note := n.saved
	site.Needs, note.Known = lockout.Survey(ctx, n.machine, n.services, note.Known)
	if err := n.save(note); err != nil {
		n.Log.Warn("Cannot note where the node's servers are", "error", err)
	}
	return site
}

func (n *hostNode) peerLabels(ctx context.Context, addr netip.Addr) []string {
	labels, err := briefly(func(ctx context.Context) ([]string, error) { return n.Client.PeerLabels(ctx, addr) })(ctx)
	if err != nil {
		n.Log.Warn("Cannot tell a server's identity, so it counts as outside the cluster", "address", addr, "error", err)
	}
	return labels
}

func (n *hostNode) findEndpoint(ctx context.Context) (err error) {
	if !slices.Contains(n.endpoint.Labels, policy.LabelHost) {
		n.endpoint, err = n.Client.HostEndpoint(ctx)
	}
	return err
}

// Silent implements lockout.Node.
func (*hostNode) Silent(ctx context.Context, needs []lockout.Need) []string {
	return lockout.Silent(ctx, needs)
}

// Realised implements lockout.Node. It asks only about the host, so that a stuck workload delays no rescue.
func (n *hostNode) Realised(ctx context.Context) error {
	revision, err := n.sink.Receipt().Loaded(ctx)
	if err == nil {
		err = n.findEndpoint(ctx)
	}
	if err != nil {
		return err
	}
	return agentapi.Poll(ctx, func() (awaited string, err error) {
		host, err := n.Client.Endpoint(ctx, n.endpoint.ID)
		if host.PolicyRevision < revision {
			awaited = "the host's endpoint does not enforce the current policies yet"
		}
		return awaited, err
	})
}

// Report implements lockout.Node.
func (n *hostNode) Report(faults []report.Fault) {
	n.Policies.Report.SetFaults(checkHostRules, faults...)
}

// Save implements lockout.Node.
func (n *hostNode) Save(memory lockout.Memory) error { return n.save(hostNote{memory, n.saved.Known}) }

func (n *hostNode) save(note hostNote) error {
	if reflect.DeepEqual(note, n.saved) {
		return nil
	}
	err := n.note.Write(note)
	if err == nil {
		n.saved = note
	}
	return err
}

// Now implements lockout.Node.
func (*hostNode) Now() time.Time { return time.Now() }
