package policy

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestToServicesSelectsTheServicesWorkloads(t *testing.T) {
	parsed, err := Parse([]byte(`{endpointSelector: {}, egressDeny: [{toServices: [{k8sService: {serviceName: Web, namespace: shop}}, {k8sService: {serviceName: db}}]}]}`))
	require.NoError(t, err)
	scoped, err := parsed.Rules.Scope("team")
	require.NoError(t, err)
	selects := func(rules Rules, namespace, service string) bool {
		peers, labels := rules[0].EgressDeny[0].ToEndpoints, []string{"netreap:nomad.namespace=" + namespace, "netreap:service.nomad/" + service + "=true"}
		return peers[0].Matches(labels...) || peers[1].Matches(labels...)
	}
	assert.True(t, selects(parsed.Rules, "shop", "web"))
	assert.False(t, selects(parsed.Rules, "bank", "web"))
	assert.True(t, selects(parsed.Rules, "bank", "db"))
	assert.True(t, selects(scoped, "shop", "web"))
	assert.True(t, selects(scoped, "team", "db"))
	assert.False(t, selects(scoped, "bank", "db"))

	again, err := Parse(parsed.Rules.JSON())
	require.NoError(t, err)
	assert.Equal(t, parsed.Rules.JSON(), again.Rules.JSON())
}

func TestInvariant18ToServicesIsRefusedUntilServicesAreOn(t *testing.T) {
	parsed, err := Parse([]byte(`{endpointSelector: {}, egress: [{toServices: [{k8sService: {serviceName: a}}]}], egressDeny: [{toServices: [{k8sService: {serviceName: b}}]}]}`))
	require.NoError(t, err)
	for minor := OldestMinor; minor <= NewestMinor; minor++ {
		require.NoError(t, parsed.Rules.Check(Agent{Minor: minor}))
		off := Agent{Minor: minor, NoServices: true}
		require.ErrorContains(t, parsed.Rules.Check(off), "--services")
		narrowed := parsed.Rules.Narrow(off)
		assert.Empty(t, narrowed[0].Egress[0].ToEndpoints)
		assert.Equal(t, []Entity{"all"}, narrowed[0].EgressDeny[0].ToEntities)
	}
}

func TestAServiceThatNoneCanHaveIsRefused(t *testing.T) {
	for _, service := range []string{`{}`, `{namespace: shop}`, `{serviceName: web.shop.service.nomad}`, `{serviceName: web, namespace: "*"}`} {
		_, err := Parse([]byte(`{endpointSelector: {}, egress: [{toServices: [{k8sService: ` + service + `}]}]}`))
		assert.ErrorContains(t, err, "toServices[0]", service)
	}
}
