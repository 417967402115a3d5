package policy

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestScope(t *testing.T) {
	const own = "netreap:nomad.namespace: team"
	for peer, want := range map[string]string{
		"{}":                    "{matchLabels: {" + own + "}}",
		"{matchLabels: {a: b}}": "{matchLabels: {a: b, " + own + "}}",
		"{matchExpressions: [{key: reserved:host, operator: DoesNotExist}]}": "{matchLabels: {" + own + "}, matchExpressions: [{key: reserved:host, operator: DoesNotExist}]}",
		"{matchLabels: {nomad:nomad.namespace: x}}":                          "{matchLabels: {nomad:nomad.namespace: x, " + own + "}}",
		"{matchLabels: {netreap:nomad.namespace: other}}":                    "",
		"{matchExpressions: [{key: nomad.namespace, operator: Exists}]}":     "",
		"{matchLabels: {reserved:host: ''}}":                                 "",
	} {
		if want == "" {
			want = peer
		}
		const text = "{endpointSelector: {matchLabels: {%s}}, ingress: [{fromEndpoints: [%s]}], egressDeny: [{toEndpoints: [%[2]s]}]}"
		got, err := mustParse(t, fmt.Sprintf(text, "", peer)).Scope("team")
		require.NoError(t, err)
		assertRules(t, fmt.Sprintf(text, own, want), got)
	}
	_, err := mustParse(t, "nodeSelector: {}").Scope("team")
	require.ErrorContains(t, err, "not nodeSelector")
	_, err = mustParse(t, "endpointSelector: {}").Scope("")
	require.ErrorContains(t, err, "no selector can name")
}

func TestScopeCannotBeEscaped(t *testing.T) {
	for _, key := range []string{NamespaceKey, "nomad.namespace", "netreap.nomad:namespace"} {
		got, err := mustParse(t, "{endpointSelector: {matchLabels: {"+key+": other}}, ingress: [{}]}").Scope("team")
		require.NoError(t, err)
		for _, translated := range []Rules{got.ForDirectory(), got.ForREST("a")} {
			assert.Contains(t, translated[0].EndpointSelector.Terms(), Expression{NamespaceKey, In, []string{"team"}}, key)
		}
	}
}

func TestForDirectory(t *testing.T) {
	const outside = "{key: k8s:io.kubernetes.pod.namespace, operator: NotIn, values: [netreap-none]}, {key: k8s:io.cilium.k8s.policy.cluster, operator: NotIn, values: [netreap-none]}"
	for fields, want := range map[string]string{
		"ingress: [{fromEndpoints: [{matchLabels: {a: b}}]}], description: x": "ingress: [{fromEndpoints: [{matchLabels: {any:a: b}, matchExpressions: [" + outside + "]}]}]",
		"egressDeny: [{toEndpoints: [{matchLabels: {a: b}}, {}]}]":            "egressDeny: [{toEntities: [all]}]",
		"egress: [{toEntities: [world, cluster, host]}]":                      "egress: [{toEntities: [health, host, ingress, init, kube-apiserver, remote-node, unmanaged, world]}]",
		"ingress: [{fromNodes: [{}]}]":                                        "ingress: [{fromNodes: [{matchExpressions: [{key: reserved:remote-node, operator: Exists}, " + outside + "]}]}]",
	} {
		assertRules(t, rule(want), mustParse(t, rule(fields)).ForDirectory())
	}
	assert.Empty(t, mustParse(t, "endpointSelector: {}").ForDirectory())
	bound := mustParse(t, rule("ingress: [{fromEndpoints: [{}]}, {fromRequires: [{matchLabels: {a: b}}]}]")).ForDirectory()
	assert.Len(t, bound[0].Ingress[0].FromEndpoints, 1, "entity all would escape the requirement")
}

func TestRESTGroupsMatchWhatWasSent(t *testing.T) {
	sent := mustParse(t, `
endpointSelector: {matchLabels: {app: a, $host: ""}}
labels: [{key: mine}, {key: cilium.policy.name, value: stolen, source: netreap}, k8s:io.cilium.k8s.policy.uid=1]
ingress: [{toPorts: [{ports: [{port: 80}], rules: {}}]}]
ingressDeny: [{toPorts: [{ports: [{port: 81}]}]}]`).ForREST("a/b")
	const other = `{"endpointSelector":{},"egress":[{"icmps":[{"fields":[{"type":"Echo"}]}]}],"labels":[{"key":"cilium.policy.name","source":"k8s"}]}`
	named, others, err := RESTGroups([]byte(`[` + other + `,{
		"endpointSelector": {"matchLabels": {"any:app": "a", "reserved:host": ""}},
		"ingress": [{"toPorts": [{"ports": [{"port": "80", "protocol": "ANY"}]}]}],
		"ingressDeny": [{"toPorts": [{"ports": [{"port": "81"}]}]}],
		"enableDefaultDeny": {"ingress": true, "egress": false}, "log": {},
		"labels": [{"key": "mine", "source": ""}, {"key": "cilium.policy.name", "value": "a/b", "source": "netreap"}]}]`))
	require.NoError(t, err)
	require.Len(t, named, 1)
	assert.Equal(t, string(sent.JSON()), string(named["a/b"].ForREST("a/b").JSON()))
	assert.Equal(t, []Label{{Key: "mine"}}, named["a/b"][0].Labels)
	require.Len(t, others, 1)
	assert.Equal(t, other, string(others[0]))

	_, _, err = RESTGroups([]byte("[{"))
	require.Error(t, err)
}

func agentAt(minor int) Agent {
	agent := Newest()
	agent.Minor = minor
	return agent
}

func TestARefusalGivesItsReason(t *testing.T) {
	ports := func(port, rest string) string {
		return "egress: [{toPorts: [{ports: [{" + port + "}], " + rest + "}]}]"
	}
	for _, c := range []struct {
		fields      string
		first, last int
		reason      string
		flag        string
	}{
		{"ingress: [{fromRequires: [{matchLabels: {a: b}}]}]", 15, 18, "removed feature", ""},
		{ports("port: 1, protocol: TCP", "rules: {kafka: [{topic: a}]}"), 15, 19, "removed feature", "enable-l7-proxy"},
		{ports("port: 1, protocol: TCP", "rules: {l7proto: r2d2}"), 15, 19, "removed feature", "enable-l7-proxy"},
		{ports("port: 53", "rules: {dns: [{matchPattern: '*'}]}"), 15, 20, "", "enable-l7-proxy"},
		{"egress: [{toFQDNs: [{matchPattern: '**.a.b'}]}]", 19, 20, "newer than the agent", "enable-l7-proxy"},
		{"egressDeny: [{icmps: [{fields: [{type: 8}]}]}]", 15, 20, "", "enable-icmp-rules"},
		{ports("port: 1, endPort: 9", ""), 16, 20, "newer than the agent", ""},
		{ports("protocol: VRRP", ""), 19, 20, "newer than the agent", "enable-extended-ip-protocols"},
		{ports("protocol: GRE", ""), 20, 20, "newer than the agent", "enable-extended-ip-protocols"},
		{"egress: [{toNodes: [{}]}]", 16, 20, "newer than the agent", "enable-node-selector-labels"},
		{"egress: [{}], enableDefaultDeny: {egress: false}", 16, 20, "newer than the agent", "enable-non-default-deny-policies"},
		{"egress: [{}], enableDefaultDeny: {egress: true}", 15, 20, "", ""},
		{"egress: [{}], log: {value: a}", 18, 20, "newer than the agent", ""},
		{"egress: [{toEntities: [cluster-mesh]}]", 20, 20, "newer than the agent", ""},
		{fmt.Sprintf("egress: [{toEndpoints: [{matchLabels: {nomad:%063d: a}}]}]", 0), 20, 20, "newer than the agent", ""},
		{"egress: [{toServices: [{k8sServiceSelector: {selector: {matchLabels: {a: b}}}}]}]", 0, 0, "needs Kubernetes objects", ""},
		{"egressDeny: [{toGroups: [{aws: {region: a}}]}]", 0, 0, "needs Kubernetes objects", ""},
		{"ingress: [{fromCIDRSet: [{cidrGroupRef: a}]}]", 0, 0, "needs Kubernetes objects", ""},
		{ports("port: http", ""), 0, 0, "can be a label only in the ingress", ""},
		{ports("port: 1", "listener: {name: a}"), 0, 0, "needs Kubernetes objects", ""},
	} {
		rules := mustParse(t, rule(c.fields))
		for minor := OldestMinor; minor <= NewestMinor; minor++ {
			if minor < c.first || minor > c.last {
				assert.ErrorContains(t, rules.Check(agentAt(minor)), c.reason, "1.%d: %s", minor, c.fields)
				continue
			}
			assert.NoError(t, rules.Check(agentAt(minor)), "1.%d: %s", minor, c.fields)
			if err := rules.Check(Agent{Minor: minor}); c.flag == "" {
				assert.NoError(t, err, c.fields)
			} else {
				assert.ErrorContains(t, err, "--"+c.flag, c.fields)
			}
		}
		assertSafe(t, rules)
	}
}

func TestNarrowFailsClosed(t *testing.T) {
	for _, c := range []struct {
		minor        int
		fields, want string
	}{
		{20, "egress: [{toFQDNs: [{matchName: a.b}], toPorts: [{ports: [{port: 1}]}]}, {toEntities: [host]}]", "egress: [{}, {toEntities: [host]}]"},
		{15, "egress: [{}], enableDefaultDeny: {egress: false}, log: {value: a}", "egress: [{}]"},
		{15, "ingressDeny: [{toPorts: [{ports: [{port: 1, endPort: 9, protocol: TCP}, {port: 53}]}]}]", "ingressDeny: [{toPorts: [{ports: [{port: 0, protocol: TCP}, {port: 53}]}]}]"},
		{20, "egressDeny: [{toNodes: [{matchLabels: {a: b}}], toPorts: [{ports: [{port: 1}]}]}]", "egressDeny: [{toEntities: [remote-node], toPorts: [{ports: [{port: 1}]}]}]"},
		{20, "egressDeny: [{toEntities: [all], icmps: [{fields: [{type: 8}]}]}]", "egressDeny: [{}]"},
		{
			19, "ingress: [{fromRequires: [{matchLabels: {env: prod}}]}]",
			"ingress: [{}], ingressDeny: [{fromEndpoints: [{matchExpressions: [{key: netreap:nomad.namespace, operator: Exists}, {key: any:env, operator: NotIn, values: [prod]}]}]}]",
		},
	} {
		assertRules(t, rule(c.want), mustParse(t, rule(c.fields)).Narrow(Agent{Minor: c.minor}))
	}
}
