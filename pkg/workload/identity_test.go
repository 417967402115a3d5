package workload

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/cilium/pkg/identity"
	ciliumio "github.com/cilium/cilium/pkg/k8s/apis/cilium.io"
	"github.com/cilium/cilium/pkg/labels"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/test/releases"
)

// ciliumsKeys are the reserved identities of the linked Cilium and of every supported
// release, and the keys that it reads from an identity.
func ciliumsKeys(t *testing.T) []string {
	keys := []string{
		labels.LabelKeyFixedIdentity, ciliumio.PodNamespaceLabel, ciliumio.PodNameLabel, ciliumio.PodNamespaceMetaNameLabel,
		ciliumio.PolicyLabelCluster, ciliumio.PolicyLabelServiceAccount, ciliumio.NamedPortsIdentityLabelName,
	}
	for _, id := range identity.GetAllReservedIdentities() {
		keys = append(keys, id.String())
	}
	for _, release := range releases.Recorded(t).Releases {
		keys = append(keys, release.Reserved...)
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// specialBy names the methods, such as HasHostLabel, by which Cilium takes a set for something special.
func specialBy(set labels.Labels) (names []string) {
	for method, value := range reflect.ValueOf(set).Methods() {
		test, isTest := value.Interface().(func() bool)
		if isTest && (strings.HasPrefix(method.Name, "Has") || method.Name == "IsReserved") && test() {
			names = append(names, method.Name)
		}
	}
	return names
}

func TestInvariant10MetaCannotBorrowCiliumsNames(t *testing.T) {
	require.Equal(t, []string{"HasHostLabel"}, specialBy(labels.NewLabelsFromModel([]string{"nomad:host=x"})), "Cilium tests keys without their source")
	plain := derive(t, Job{ID: "shop"}, Options{}).Labels
	for _, key := range ciliumsKeys(t) {
		for _, value := range []string{"", "shop.example.com"} {
			meta := map[string]string{key: value}
			for _, job := range []Job{{ID: "shop", Meta: meta}, {ID: "shop", TaskGroups: []Group{{Name: "main", Meta: meta}}}} {
				result := derive(t, job, Options{})
				assert.Equal(t, plain, result.Labels)
				assert.Len(t, result.LeftOut, 1, key)
			}
			label := format(SourceMeta, key, value)
			assert.Error(t, CheckMeta([]string{label}), label)
			assert.False(t, Matches(plain, append([]string{label}, plain...), nil), "an endpoint that has %s must be labelled again", label)
		}
	}
}

func TestOrdinaryKeysStayLabels(t *testing.T) {
	result := derive(t, Job{ID: "shop", Meta: map[string]string{"cluster": "a", "hostname": "a", "Host": "a", "example.com/host": "a"}}, Options{})
	assert.Empty(t, result.LeftOut)
	assert.NoError(t, CheckMeta(append(result.Labels, "reserved:host")))
}

func TestInvariant10AJobCannotChooseItsOwnIdentity(t *testing.T) {
	parts := append(ciliumsKeys(t), KeyJob, KeyNamespace, KeyParentJob, KeyGroup, SourceNetreap, labels.LabelSourceReserved, labels.LabelSourceCIDR)
	parts = append(parts, slices.Repeat([]string{";", ":", "=", "$", ".", ""}, 4)...)
	random := rand.New(rand.NewPCG(10, 10))
	text := func() (s string) {
		for range 1 + random.IntN(4) {
			s += parts[random.IntN(len(parts))]
		}
		return s
	}
	for range 5000 {
		job := Job{ID: "x" + text(), Meta: map[string]string{text(): text(), text(): text()}}
		given := derive(t, job, Options{}).Labels
		// As the agent that allocates the identity writes it, and as the others read it.
		read := labels.NewLabelsFromSortedList(string(labels.NewLabelsFromModel(given).SortedList()))
		require.ElementsMatch(t, given, read.GetModel(), "%+v", job)
		for key, label := range read {
			own := key == KeyJob || key == KeyNamespace || key == KeyGroup
			require.Equal(t, own, label.Source == SourceNetreap, "%+v", job)
		}
		require.Equal(t, "shop", read[KeyNamespace].Value)
		require.Equal(t, strings.ReplaceAll(job.ID, ";", "%3B"), read[KeyJob].Value)
		require.NotContains(t, read, KeyParentJob)
		require.Empty(t, specialBy(read), "%+v", job)
	}
}
