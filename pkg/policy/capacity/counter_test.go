package capacity_test

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/cilium/cilium/pkg/endpoint/regeneration"
	"github.com/cilium/cilium/pkg/identity"
	"github.com/cilium/cilium/pkg/labels"
	cilium "github.com/cilium/cilium/pkg/policy"
	"github.com/cilium/cilium/pkg/policy/utils"
	testpolicy "github.com/cilium/cilium/pkg/testutils/policy"
	"github.com/cilium/cilium/pkg/u8proto"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/capacity"
	"github.com/netreap/netreap/test/rules"
)

func job(name string, meta ...string) []string {
	return append([]string{"netreap:nomad.job_id=" + name, "netreap:nomad.namespace=default", "netreap:nomad.task_group_id=main"}, meta...)
}

func jobSelector(name string) string {
	return fmt.Sprintf(`{"matchLabels": {"netreap:nomad.job_id": %q}}`, name)
}

const inNamespace = `{"matchLabels": {"netreap:nomad.namespace": "default"}}`

func list(count int, item func(i int) string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = item(i)
	}
	return "[" + strings.Join(items, ",") + "]"
}

func toPorts(count int) string {
	return `"toPorts": [{"ports": ` + list(count, func(i int) string { return fmt.Sprintf(`{"port": "%d", "protocol": "TCP"}`, 8000+i) }) + `}]`
}

// fromRanges lets that many addresses in on that many ports.
func fromRanges(subject string, ranges, ports int) string {
	cidrs := list(ranges, func(i int) string { return fmt.Sprintf(`"198.18.%d.%d/32"`, i/256, i%256) })
	return fmt.Sprintf(`{"endpointSelector": %s, "ingress": [{"fromCIDR": %s, %s}]}`, subject, cidrs, toPorts(ports))
}

func fromNamespace(subject string, ports int) string {
	return fmt.Sprintf(`{"endpointSelector": %s, "ingress": [{"fromEndpoints": [%s], %s}]}`, subject, inNamespace, toPorts(ports))
}

func record(t testing.TB, id, text string) policy.Record {
	t.Helper()
	parsed, err := policy.Parse([]byte(text))
	require.NoError(t, err, text)
	return policy.Record{ID: id, Rules: parsed.Rules.JSON()}
}

func set(records ...policy.Record) policy.Step { return policy.Step{Set: records} }

// runs are the identities that ended runs of a batch job leave.
func runs(count int) (identities []capacity.Identity) {
	for i := range count {
		identities = append(identities, capacity.Identity{Labels: job(fmt.Sprint("batch/dispatch-", i)), Unused: true})
	}
	return identities
}

func agentOf(minor int) policy.Agent {
	agent := policy.Newest()
	agent.Minor = minor
	return agent
}

type workloadOwner struct{}

func (workloadOwner) GetID() uint64                                      { return 0 }
func (workloadOwner) GetIngressNamedPort(string, u8proto.U8proto) uint16 { return 0 }
func (workloadOwner) PolicyDebug(string, ...any)                         {}
func (workloadOwner) IsHost() bool                                       { return false }
func (workloadOwner) PreviousMapStateSizes() cilium.MapStateSizes        { return cilium.MapStateSizes{} }
func (workloadOwner) RegenerateIfAlive(*regeneration.ExternalRegenerationMetadata) <-chan bool {
	return nil
}

var rangeText = regexp.MustCompile(`[0-9a-f.:]+/[1-9]\d*`)

// ciliumsCount has Cilium's own policy engine build the map of the first identity.
func ciliumsCount(t *testing.T, stored []byte, identities []capacity.Identity) int {
	known := identity.IdentityMap{}
	identity.IterateReservedIdentities(func(id identity.NumericIdentity, reserved *identity.Identity) { known[id] = reserved.LabelArray })
	for i, one := range identities {
		known[identity.NumericIdentity(1000+i)] = labels.NewLabelsFromModel(one.Labels).LabelArray()
	}
	seen := map[string]bool{}
	for _, text := range rangeText.FindAllString(string(stored), -1) {
		if !seen[text] {
			seen[text] = true
			set := labels.GetCIDRLabels(netip.MustParsePrefix(text))
			delete(set, labels.IDNameWorldIPv4)
			delete(set, labels.IDNameWorldIPv6)
			set.MergeLabels(labels.LabelWorld)
			known[identity.IdentityScopeLocal|identity.NumericIdentity(len(seen))] = set.LabelArray()
		}
	}
	decoded, err := policy.Decode(stored)
	require.NoError(t, err)
	parsed, err := policy.ReadManifest(decoded.ForDirectory().Manifest("test"), policy.Newest())
	require.NoError(t, err)
	log, subject := slog.New(slog.DiscardHandler), identity.NewIdentity(1000, labels.NewLabelsFromModel(identities[0].Labels))
	repo := cilium.NewPolicyRepository(log, known, nil, nil, nil, testpolicy.NewPolicyMetricsNoop())
	repo.GetSubjectSelectorCache().UpdateIdentities(identity.IdentityMap{subject.ID: subject.LabelArray}, nil, new(sync.WaitGroup))
	repo.MustAddPolicyEntries(utils.RulesToPolicyEntries(parsed))
	selectors, _, err := repo.ComputeSelectorPolicy(subject)
	require.NoError(t, err)
	return selectors.DistillPolicy(log, workloadOwner{}, nil).Len()
}

func TestCountAgreesWithCiliumsEngine(t *testing.T) {
	identities := append([]capacity.Identity{{Labels: job("web")}, {Labels: job("db", "nomad:tier=gold")}, {Labels: job("old", "nomad:tier=tin")}}, runs(4)...)
	random := rand.New(rand.NewPCG(21, 0))
	// One counter takes all the changes, so that what it remembers is tried too.
	counter := capacity.NewCounter(policy.Newest(), 0)
	for range 1000 {
		known, text := identities[:3+random.IntN(5)], rules.Random(random)
		stored := record(t, "rules", text)
		counter.SetIdentities(known)
		counter.Apply(set(stored))
		require.Equal(t, ciliumsCount(t, stored.Rules, known), counter.Usage(job("web")).Entries, text)
	}
}

func TestCountFollowsTheAgentsVersion(t *testing.T) {
	web := jobSelector("web")
	for name, c := range map[string]struct {
		rules  string
		on1516 int
		on1719 int
	}{
		"the world is each range that any policy names": {
			fmt.Sprintf(`[%s, {"endpointSelector": %s, "egress": [{"toEntities": ["world"], %s}]}]`, fromRanges(jobSelector("db"), 100, 1), web, toPorts(2)), 206, 206,
		},
		"an exception cuts a range into pieces": {
			fmt.Sprintf(`{"endpointSelector": %s, "egress": [{"toCIDRSet": [{"cidr": "10.0.0.0/8", "except": ["10.0.0.0/16"]}]}]}`, web), 8, 1,
		},
		"everyone is one peer": {fmt.Sprintf(`{"endpointSelector": %s, "ingress": [{%s}]}`, web, toPorts(7)), 7, 7},
	} {
		t.Run(name, func(t *testing.T) {
			for minor, want := range map[int]int{15: c.on1516, 16: c.on1516, 17: c.on1719, 19: c.on1719} {
				counter := capacity.NewCounter(agentOf(minor), 0)
				counter.Apply(set(record(t, "rules", c.rules)))
				require.Equal(t, want, counter.Usage(job("web")).Entries, "1.%d", minor)
			}
		})
	}
}

func TestARequirementOfAnotherPolicyNarrowsThePeers(t *testing.T) {
	counter := capacity.NewCounter(agentOf(15), 0)
	counter.SetIdentities(append(runs(10), capacity.Identity{Labels: job("db", "nomad:tier=gold")}))
	counter.Apply(set(record(t, "wide", fromNamespace(jobSelector("web"), 2))))
	require.Equal(t, 22, counter.Usage(job("web")).Entries)
	counter.Apply(set(record(t, "gold", `{"endpointSelector": {}, "ingress": [{"fromRequires": [{"matchLabels": {"tier": "gold"}}]}]}`)))
	require.Equal(t, 2, counter.Usage(job("web")).Entries)
}

func TestApplyCanBeUndone(t *testing.T) {
	counter, web := capacity.NewCounter(policy.Newest(), 0), jobSelector("web")
	counter.Apply(set(record(t, "a", fromRanges(web, 3, 1)), record(t, "b", fromRanges(web, 1, 5))))
	require.Equal(t, 7, counter.Usage(job("web")).Entries)
	undo := counter.Apply(policy.Step{Set: []policy.Record{record(t, "a", fromRanges(web, 10, 1)), record(t, "c", fromRanges(web, 2, 2))}, Remove: []string{"b", "absent"}})
	require.Equal(t, 12, counter.Usage(job("web")).Entries)
	counter.Apply(undo)
	require.Equal(t, 7, counter.Usage(job("web")).Entries)
}
