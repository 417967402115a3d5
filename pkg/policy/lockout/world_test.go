package lockout

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/report"
)

const (
	kvstore, nomad = "the kvstore", "Nomad"

	toNodes   = `egress: [{toEntities: [remote-node]}]`
	toKVStore = `egress: [{toCIDR: [192.0.2.1/32], toPorts: [{ports: [{port: "2379"}]}]}]`
	toServers = `egress: [{toEntities: [remote-node]}, {toCIDR: [192.0.2.1/32], toPorts: [{ports: [{port: "2379"}]}]}]`
	sshOnly   = `ingress: [{toPorts: [{ports: [{port: "22"}]}]}]`
)

// hostRules takes pairs of an ID and the sections of a rule for every node.
func hostRules(t *testing.T, pairs ...string) Set {
	t.Helper()
	set := Set{}
	for pair := range slices.Chunk(pairs, 2) {
		parsed, err := policy.Parse([]byte("{nodeSelector: {}, " + pair[1] + "}"))
		require.NoError(t, err)
		set.Put(pair[0], parsed.Rules.JSON())
	}
	return set
}

func tcp(name, label, addr string, port uint16) Need {
	c := policy.Connection{Labels: []string{label}, Addr: netip.MustParseAddr(addr), ByCIDR: label == policy.LabelWorld, Port: port, Protocol: "TCP"}
	return Need{Name: name, Ways: []Way{{Connection: c}}}
}

// world is a Node whose kvstore is outside the cluster, and whose Nomad server is on another node. Cilium's policy engine drops its packets.
type world struct {
	t     *testing.T
	guard *Guard
	needs []Need
	// natPort, if set, is the port that packets to the kvstore really leave for.
	natPort uint16
	down    []string
	now     time.Time
	saved   []byte
	// had is each set of rules that the agent was given, and reported the faults that were shown at that moment.
	had      []Set
	reported [][]report.Fault
	faults   []report.Fault
	// onEnforce runs once, after the next change of rules.
	onEnforce func()
}

func newWorld(t *testing.T, enforced Set) *world {
	w := &world{t: t, now: time.Unix(1, 0), saved: []byte("{}"), had: []Set{enforced}, reported: [][]report.Fault{nil}}
	w.needs = []Need{tcp(kvstore, policy.LabelWorld, "192.0.2.1", 2379), tcp(nomad, policy.LabelRemoteNode, "192.0.2.12", 4647)}
	w.restart()
	return w
}

func (w *world) restart() {
	var memory Memory
	require.NoError(w.t, json.Unmarshal(w.saved, &memory))
	w.guard = NewGuard(w, slog.New(slog.DiscardHandler), memory, w.enforced())
}

func (w *world) enforced() Set { return w.had[len(w.had)-1] }

// run offers the wanted rules each time that the guard is due, for so long.
func (w *world) run(wanted Set, d time.Duration) {
	for end := w.now.Add(d); ; w.now = w.guard.Due() {
		require.NoError(w.t, w.guard.Move(w.t.Context(), wanted))
		if w.faults = w.guard.Faults(wanted); w.guard.Due().After(end) {
			return
		}
	}
}

// dropped names the needs that the rules cut. The engine knows only workloads, so one stands in for the node.
func (w *world) dropped(set Set) (cut []string) {
	policies := map[string]policy.Rules{}
	for id, stored := range set {
		policies[id] = decode(bytes.ReplaceAll(stored, []byte("nodeSelector"), []byte("endpointSelector")))
	}
	engine, err := explain.New(policies)
	require.NoError(w.t, err)
	for _, need := range w.needs {
		way := need.Ways[0]
		server := explain.Peer{Labels: way.Labels}
		if way.InWorld() {
			server = explain.Peer{Address: way.Addr}
		}
		if need.Name == kvstore && w.natPort != 0 {
			way.Port = w.natPort
		}
		if !way.Addr.IsValid() {
			continue
		}
		verdict, err := engine.Explain(explain.Peer{Labels: []string{"nomad:is=node"}}, server, way.Port, way.Protocol)
		if require.NoError(w.t, err); !verdict.Allowed() {
			cut = append(cut, need.Name)
		}
	}
	return cut
}

func (w *world) Survey(context.Context) Site {
	return Site{Needs: w.needs, Labels: []string{policy.LabelHost}, Agent: policy.Newest()}
}

func (w *world) Silent(_ context.Context, needs []Need) []string {
	if len(needs) == 0 {
		return nil
	}
	return among(names(needs), append(w.dropped(w.enforced()), w.down...))
}

func (w *world) Enforce(_ context.Context, set Set) error {
	w.had, w.reported = append(w.had, set), append(w.reported, w.faults)
	if then := w.onEnforce; then != nil {
		w.onEnforce = nil
		then()
	}
	return nil
}

func (*world) Realised(context.Context) error { return nil }
func (w *world) Report(faults []report.Fault) { w.faults = faults }
func (w *world) Now() time.Time               { return w.now }

func (w *world) Save(memory Memory) (err error) {
	w.saved, err = json.Marshal(memory)
	return err
}

func (w *world) requireFault(id, cause string) {
	w.t.Helper()
	require.True(w.t, slices.ContainsFunc(w.faults, func(f report.Fault) bool {
		return f.Kind == report.FaultLockedOut && f.Subject == `policy "`+id+`"` && bytes.Contains([]byte(f.Cause), []byte(cause)) && f.Remedy != ""
	}), "%q", w.faults)
}

func (w *world) requireSound(wanted Set) {
	w.t.Helper()
	require.Empty(w.t, w.enforced().Differing(wanted))
	require.Empty(w.t, w.faults)
}
