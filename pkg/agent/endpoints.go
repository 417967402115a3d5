package agent

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/netreap/netreap/pkg/policy"
)

// Endpoint is one of the agent's endpoints.
type Endpoint struct {
	ID uint16
	// ContainerID is the CNI container ID: under Nomad, the allocation's ID.
	ContainerID string
	State       string
	Identity    uint32
	Addresses   []string
	// Link names the node's end of its link.
	Link string
	// Labels make up its identity, less those added by hand.
	Labels []string
	// Ignored were given to it, but the agent's filter keeps them out of the identity.
	Ignored []string
	// PolicyRevision is the newest revision that its datapath enforces.
	PolicyRevision uint64
	// ComputedRevision is the revision at which its policy was last computed. Changes that do not select it leave this alone.
	ComputedRevision uint64
	// Audit says that it lets pass what its rules would drop.
	Audit bool
	// UsesEnvoy says that some of its traffic goes, or is about to go, through Envoy.
	UsesEnvoy bool

	attachment string
}

// Some states of an endpoint.
const (
	StateReady              = "ready"
	StateFailed             = "not-ready"
	StateRestoring          = "restoring"
	StateWaitingForIdentity = "waiting-for-identity"
)

type policyAnswer struct {
	Revision uint64 `json:"policy-revision"`
}

type endpointAnswer struct {
	ID   uint16 `json:"id"`
	Spec struct {
		Options options `json:"options"`
	} `json:"spec"`
	Status struct {
		State       string `json:"state"`
		Identifiers struct {
			Attachment string `json:"cni-attachment-id"`
		} `json:"external-identifiers"`
		Identity struct {
			ID uint32 `json:"id"`
		} `json:"identity"`
		Labels struct {
			Identity []string `json:"security-relevant"`
			Derived  []string `json:"derived"`
			Realized struct {
				User []string `json:"user"`
			} `json:"realized"`
		} `json:"labels"`
		Networking struct {
			Link       string `json:"interface-name"`
			Addressing []struct {
				IPv4 string `json:"ipv4"`
				IPv6 string `json:"ipv6"`
			} `json:"addressing"`
		} `json:"networking"`
		Policy struct {
			Realized policyAnswer `json:"realized"`
			Computed policyAnswer `json:"spec"`
			Proxies  []struct {
				Protocol string `json:"protocol"`
			} `json:"proxy-statistics"`
		} `json:"policy"`
	} `json:"status"`
}

func (a endpointAnswer) endpoint() Endpoint {
	status := a.Status
	e := Endpoint{
		ID:               a.ID,
		State:            status.State,
		Link:             status.Networking.Link,
		Identity:         status.Identity.ID,
		Ignored:          status.Labels.Derived,
		PolicyRevision:   status.Policy.Realized.Revision,
		attachment:       status.Identifiers.Attachment,
		ComputedRevision: status.Policy.Computed.Revision,
		Audit:            a.Spec.Options.audit(),
	}
	for _, proxy := range status.Policy.Proxies {
		// The agent has a proxy of its own for DNS.
		e.UsesEnvoy = e.UsesEnvoy || (proxy.Protocol != "dns" && proxy.Protocol != "")
	}
	e.ContainerID, _, _ = strings.Cut(status.Identifiers.Attachment, ":")
	for _, label := range status.Labels.Identity {
		if !slices.Contains(status.Labels.Realized.User, label) {
			e.Labels = append(e.Labels, label)
		}
	}
	for _, pair := range status.Networking.Addressing {
		for _, address := range []string{pair.IPv4, pair.IPv6} {
			if address != "" {
				e.Addresses = append(e.Addresses, address)
			}
		}
	}
	return e
}

// Leaving says whether the endpoint is being deleted.
func (e Endpoint) Leaving() bool { return e.State == "disconnecting" || e.State == "disconnected" }

// IsHost says whether it is the node's own endpoint.
func (e Endpoint) IsHost() bool { return slices.Contains(e.Labels, policy.LabelHost) }

// Endpoints lists every endpoint.
func (c *Client) Endpoints(ctx context.Context) ([]Endpoint, error) {
	var endpoints []Endpoint
	err := getEach(ctx, c, "/endpoint", func(answer endpointAnswer) { endpoints = append(endpoints, answer.endpoint()) })
	if err != nil && !IsNotFound(err) {
		return nil, err
	}
	return endpoints, nil
}

// ErrStarting is an agent that already answers, and has yet to restore its endpoints.
var ErrStarting = errors.New("the agent is starting, and does not list its endpoints yet")

// RestoredEndpoints is Endpoints for a caller that treats an endpoint as gone if it is not listed.
// Every agent has an endpoint for its host, so a list without that is ErrStarting.
func (c *Client) RestoredEndpoints(ctx context.Context) ([]Endpoint, error) {
	endpoints, err := c.Endpoints(ctx)
	if err == nil && !slices.ContainsFunc(endpoints, Endpoint.IsHost) {
		return nil, ErrStarting
	}
	return endpoints, err
}

// Restoring says whether the agent that gave this list may have more endpoints. It lists them one by one as it restores them.
func Restoring(listed []Endpoint) bool {
	return slices.ContainsFunc(listed, func(e Endpoint) bool { return e.State == StateRestoring })
}

func endpointPath(id uint16) string { return "/endpoint/cilium-local:" + strconv.Itoa(int(id)) }

// attachmentPath names an endpoint by its container, since the agent reuses numbers.
func attachmentPath(e Endpoint) string {
	return "/endpoint/cni-attachment-id:" + url.PathEscape(e.attachment)
}

// Endpoint reads one endpoint. See IsNotFound.
func (c *Client) Endpoint(ctx context.Context, id uint16) (Endpoint, error) {
	answer, err := get[endpointAnswer](ctx, c, endpointPath(id))
	return answer.endpoint(), err
}

// SetLabels replaces an endpoint's labels, reserved:init included, in one
// step. The agent sometimes reports a failure although it worked.
func (c *Client) SetLabels(ctx context.Context, e Endpoint, labels []string) error {
	body, err := json.Marshal(struct {
		Labels []string `json:"labels"`
		State  string   `json:"state"`
	}{labels, StateWaitingForIdentity})
	if err != nil {
		return err
	}
	return c.do(ctx, http.MethodPatch, attachmentPath(e), body, nil)
}

// DeleteEndpoint removes an endpoint and frees its addresses. An absent one is no error.
func (c *Client) DeleteEndpoint(ctx context.Context, e Endpoint) error {
	if err := c.do(ctx, http.MethodDelete, attachmentPath(e), nil, nil); !IsNotFound(err) {
		return err
	}
	return nil
}
