// Package policy reads Cilium rules, checks them against an agent, and
// translates them so that they mean the same on every supported agent.
//
// Its types are the union of Cilium's api.Rule from 1.15 to 1.20. No method
// changes its receiver, and results may share memory with it.
package policy

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/cilium/proxy/pkg/policy/api/kafka"
)

// Rules is one policy.
type Rules []Rule

// Rule governs the traffic of the workloads or nodes that it selects.
type Rule struct {
	EndpointSelector  *Selector   `json:"endpointSelector,omitempty"`
	NodeSelector      *Selector   `json:"nodeSelector,omitempty"`
	Ingress           []Entry     `json:"ingress,omitempty"`
	IngressDeny       []Entry     `json:"ingressDeny,omitempty"`
	Egress            []Entry     `json:"egress,omitempty"`
	EgressDeny        []Entry     `json:"egressDeny,omitempty"`
	Labels            []Label     `json:"labels,omitempty"`
	EnableDefaultDeny DefaultDeny `json:"enableDefaultDeny,omitzero"`
	Description       string      `json:"description,omitempty"`
	Log               Log         `json:"log,omitzero"`
	// StandsFor is set on a rule that resolves the port labels of another rule, and is the index of that other rule.
	StandsFor *int `json:"-"`
}

// Entry allows or denies some peers on some ports. The tag "in" lists the
// sections of a Rule in which a field may appear.
type Entry struct {
	FromEndpoints  []Selector      `json:"fromEndpoints,omitempty" in:"ingress ingressDeny"`
	FromRequires   []Selector      `json:"fromRequires,omitempty" in:"ingress ingressDeny"`
	FromCIDR       []CIDR          `json:"fromCIDR,omitempty" in:"ingress ingressDeny"`
	FromCIDRSet    []CIDRRule      `json:"fromCIDRSet,omitempty" in:"ingress ingressDeny"`
	FromEntities   []Entity        `json:"fromEntities,omitempty" in:"ingress ingressDeny"`
	FromGroups     []Group         `json:"fromGroups,omitempty" in:"ingress ingressDeny"`
	FromNodes      []Selector      `json:"fromNodes,omitempty" in:"ingress ingressDeny"`
	ToEndpoints    []Selector      `json:"toEndpoints,omitempty" in:"egress egressDeny"`
	ToRequires     []Selector      `json:"toRequires,omitempty" in:"egress egressDeny"`
	ToCIDR         []CIDR          `json:"toCIDR,omitempty" in:"egress egressDeny"`
	ToCIDRSet      []CIDRRule      `json:"toCIDRSet,omitempty" in:"egress egressDeny"`
	ToEntities     []Entity        `json:"toEntities,omitempty" in:"egress egressDeny"`
	ToServices     []Service       `json:"toServices,omitempty" in:"egress egressDeny"`
	ToGroups       []Group         `json:"toGroups,omitempty" in:"egress egressDeny"`
	ToNodes        []Selector      `json:"toNodes,omitempty" in:"egress egressDeny"`
	ToFQDNs        []FQDN          `json:"toFQDNs,omitempty" in:"egress"`
	ToPorts        []PortRule      `json:"toPorts,omitempty"`
	ICMPs          []ICMPRule      `json:"icmps,omitempty"`
	Authentication *Authentication `json:"authentication,omitempty" in:"ingress egress"`
}

// Selector picks identities by their labels. All of its terms must hold.
type Selector struct {
	MatchLabels      map[string]string `json:"matchLabels,omitempty"`
	MatchExpressions []Expression      `json:"matchExpressions,omitempty"`
}

// Expression is a term of a Selector.
type Expression struct {
	Key      string   `json:"key"`
	Operator Operator `json:"operator"`
	Values   []string `json:"values,omitempty"`
}

// Operator relates a label to the values of an Expression.
type Operator string

// The operators.
const (
	In           Operator = "In"
	NotIn        Operator = "NotIn"
	Exists       Operator = "Exists"
	DoesNotExist Operator = "DoesNotExist"
)

// Label tags a rule.
type Label struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Source string `json:"source,omitempty"`
}

// DefaultDeny says whether a rule's subjects drop what no rule allows. Nil means that they do.
type DefaultDeny struct {
	Ingress *bool `json:"ingress,omitempty"`
	Egress  *bool `json:"egress,omitempty"`
}

// Log is text that Hubble shows with the flows that match a rule.
type Log struct {
	Value string `json:"value,omitempty"`
}

// Entity is a named class of peers, such as "world".
type Entity string

// CIDR is an address or a range of addresses.
type CIDR string

// CIDRRule is a range of addresses with exceptions.
type CIDRRule struct {
	CIDR          CIDR      `json:"cidr,omitempty"`
	GroupRef      string    `json:"cidrGroupRef,omitempty"`
	GroupSelector *Selector `json:"cidrGroupSelector,omitempty"`
	Except        []CIDR    `json:"except,omitempty"`
}

// FQDN picks DNS names.
type FQDN struct {
	MatchName    string `json:"matchName,omitempty"`
	MatchPattern string `json:"matchPattern,omitempty"`
}

// Service picks services. Parse turns one with a Name into a selector of its workloads.
type Service struct {
	Selector *ServiceSelector `json:"k8sServiceSelector,omitempty"`
	Name     *ServiceName     `json:"k8sService,omitempty"`
}

// ServiceSelector picks Kubernetes services by label.
type ServiceSelector struct {
	Selector  Selector `json:"selector"`
	Namespace string   `json:"namespace,omitempty"`
}

// ServiceName names a service. With no Namespace, it is that of every namespace in the policy's scope.
type ServiceName struct {
	Name      string `json:"serviceName,omitempty"`
	Namespace string `json:"namespace,omitempty"`
}

// Group picks a cloud provider's machines.
type Group struct {
	AWS *AWSGroup `json:"aws,omitempty"`
}

// AWSGroup picks EC2 instances.
type AWSGroup struct {
	Labels             map[string]string `json:"labels,omitempty"`
	SecurityGroupIDs   []string          `json:"securityGroupsIds,omitempty"`
	SecurityGroupNames []string          `json:"securityGroupsNames,omitempty"`
	Region             string            `json:"region,omitempty"`
}

// Authentication asks for mutual authentication.
type Authentication struct {
	Mode string `json:"mode"`
}

// PortRule lists ports, and what may pass on them.
type PortRule struct {
	Ports          []Port    `json:"ports,omitempty"`
	TerminatingTLS *TLS      `json:"terminatingTLS,omitempty" in:"ingress egress"`
	OriginatingTLS *TLS      `json:"originatingTLS,omitempty" in:"ingress egress"`
	ServerNames    []string  `json:"serverNames,omitempty" in:"ingress egress"`
	Listener       *Listener `json:"listener,omitempty" in:"ingress egress"`
	Rules          *L7Rules  `json:"rules,omitempty" in:"ingress egress"`
}

// Port is a port, or a range of ports, of one protocol. No protocol means ANY.
type Port struct {
	Port     string `json:"port,omitempty"`
	EndPort  int32  `json:"endPort,omitempty"`
	Protocol string `json:"protocol,omitempty"`
}

// ICMPRule lists ICMP types.
type ICMPRule struct {
	Fields []ICMPField `json:"fields,omitempty"`
}

// ICMPField is an ICMP type. Parse turns a type's name into its number, which every agent knows.
type ICMPField struct {
	Family string `json:"family,omitempty"`
	Type   uint8  `json:"type"`
}

// TLS names the keys with which the proxy ends or starts TLS.
type TLS struct {
	Secret      *Secret `json:"secret,omitempty"`
	TrustedCA   string  `json:"trustedCA,omitempty"`
	Certificate string  `json:"certificate,omitempty"`
	PrivateKey  string  `json:"privateKey,omitempty"`
}

// Secret names a folder under the agent's certificates directory.
type Secret struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// Listener names a custom Envoy listener.
type Listener struct {
	EnvoyConfig *EnvoyConfig `json:"envoyConfig,omitempty"`
	Name        string       `json:"name"`
	Priority    uint8        `json:"priority,omitempty"`
}

// EnvoyConfig names the Kubernetes object that holds a Listener.
type EnvoyConfig struct {
	Kind string `json:"kind,omitempty"`
	Name string `json:"name"`
}

// L7Rules lists the requests that may pass.
type L7Rules struct {
	HTTP    []HTTPRule          `json:"http,omitempty"`
	Kafka   []kafka.PortRule    `json:"kafka,omitempty"`
	DNS     []FQDN              `json:"dns,omitempty"`
	L7Proto string              `json:"l7proto,omitempty"`
	L7      []map[string]string `json:"l7,omitempty"`
}

// HTTPRule picks HTTP requests.
type HTTPRule struct {
	Path          string        `json:"path,omitempty"`
	Method        string        `json:"method,omitempty"`
	Host          string        `json:"host,omitempty"`
	Headers       []string      `json:"headers,omitempty"`
	HeaderMatches []HeaderMatch `json:"headerMatches,omitempty"`
}

// HeaderMatch demands or rewrites an HTTP header.
type HeaderMatch struct {
	Mismatch string  `json:"mismatch,omitempty"`
	Name     string  `json:"name"`
	Secret   *Secret `json:"secret,omitempty"`
	Value    string  `json:"value,omitempty"`
}

// JSON is the compact, canonical array in which rules are stored.
func (rs Rules) JSON() []byte {
	if len(rs) == 0 {
		return []byte("[]")
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(rs); err != nil {
		panic(err) // Rules holds only types that always encode.
	}
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}

// Decode is the inverse of Rules.JSON. It validates nothing: users' text goes through Parse.
func Decode(data []byte) (Rules, error) {
	var rules Rules
	if err := json.Unmarshal(data, &rules); err != nil {
		return nil, fmt.Errorf("decoding rules: %w", err)
	}
	return rules, nil
}
