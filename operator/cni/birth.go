package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/netreap/netreap/pkg/grant"
)

const (
	endpointsPath = "/v1/endpoint/"
	// allFiltered is the agent's answer when its --labels leave an endpoint none.
	allFiltered = "no valid labels provided"
	// undoWait is how long the agent gets to drop an endpoint whose creation was cancelled.
	undoWait = 5 * time.Second
)

var errNoIdentity = errors.New("cilium-agent found no identity for the labels in time, as when its kvstore is away")

// birth passes one ADD's requests to the agent, and labels the endpoint that they create.
type birth struct {
	config config
	cilium delegate
	agent  http.RoundTripper
	// early returns the grant that is asked for while cilium-cni starts. earlyRun is the agent's run at that time.
	early    func() (grant.Grant, error)
	earlyRun time.Time

	// refusal is why birth made the creation fail; unreachable, why the last request did not arrive.
	refusal, unreachable atomic.Pointer[error]
	granted              atomic.Pointer[grant.Grant]
}

func newBirth(ctx context.Context, config config, cilium delegate) *birth {
	b := &birth{config: config, cilium: cilium, agent: unixTransport(cilium.agentSocket())}
	b.earlyRun = b.agentRun()
	b.early = sync.OnceValues(func() (grant.Grant, error) { return ask(ctx, config, b.allocation()) })
	go func() { _, _ = b.early() }()
	return b
}

func (b *birth) allocation() string { return b.cilium.env.get("CNI_CONTAINERID") }

// namespace is the allocation's namespace in Nomad. Without a grant it comes from CNI_ARGS, where Nomad 1.9 and later put it.
// A job can forge that, but gains only a DNS search domain, which a dns block could give it too.
func (b *birth) namespace() string {
	if given := b.granted.Load(); given != nil {
		return given.Namespace
	}
	return environment(strings.Split(b.cilium.arguments, ";")).get("NOMAD_NAMESPACE")
}

// agentRun tells the agent's runs apart: each makes a new socket.
func (b *birth) agentRun() time.Time {
	info, err := os.Stat(b.cilium.agentSocket())
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// grant asks again after a restart of the agent, which may now hold no policies.
func (b *birth) grant(ctx context.Context) (grant.Grant, error) {
	if given, err := b.early(); b.agentRun().Equal(b.earlyRun) {
		return given, err
	}
	return ask(ctx, b.config, b.allocation())
}

// RoundTrip implements http.RoundTripper.
func (b *birth) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodPut || !strings.HasPrefix(request.URL.Path, endpointsPath) {
		return b.forward(request)
	}
	plain, err := io.ReadAll(request.Body)
	if err != nil {
		return nil, err
	}
	given, err := b.grant(request.Context())
	switch {
	case err == nil:
		b.granted.Store(&given)
		response, err := b.createLabelled(request, plain, given)
		if err != nil || !refusesAllLabels(response) {
			return response, err
		}
		warn(b.cilium, fmt.Errorf("the agent's --labels reject all of %s", strings.Join(given.Labels, " ")))
	case b.config.mustLabel && !errors.Is(err, errNoAllocation), errors.Is(err, errRefused):
		b.refusal.Store(&err)
		return nil, err
	default:
		warn(b.cilium, err)
	}
	return b.forward(withBody(request.Context(), request, plain))
}

func (b *birth) forward(request *http.Request) (*http.Response, error) {
	response, err := b.agent.RoundTrip(request)
	if err != nil {
		b.unreachable.Store(&err)
	} else {
		b.unreachable.Store(nil)
	}
	return response, err
}

// createLabelled gives up on an agent that cannot get the labels an identity.
// That takes the kvstore, which an endpoint with no labels does without.
func (b *birth) createLabelled(request *http.Request, plain []byte, given grant.Grant) (*http.Response, error) {
	body, err := withGrant(plain, given)
	if err != nil {
		return nil, err
	}
	patience := b.config.patienceFor("identity")
	// The context must outlive this call, for the answer's body, and ends with the request's.
	ctx, cancel := context.WithCancelCause(request.Context())
	watch := time.AfterFunc(max(patience.left(), grant.OneTry), func() {
		if b.lacksIdentity(ctx) {
			cancel(errNoIdentity)
		}
	})
	defer watch.Stop()
	response, err := b.forward(withBody(ctx, request, body))
	if err == nil {
		patience.restore()
	} else if cause := context.Cause(ctx); errors.Is(cause, errNoIdentity) {
		patience.exhaust(cause)
		b.refusal.Store(&cause)
		b.awaitUndo(request.Context())
	}
	return response, err
}

// lacksIdentity waits until the agent has the endpoint, and says whether that is waiting for its identity.
// In any other state it has its identity, and is only slow to build.
func (b *birth) lacksIdentity(ctx context.Context) bool {
	state := b.endpointState(ctx)
	for ; state == "" && ctx.Err() == nil; state = b.endpointState(ctx) {
		time.Sleep(grant.OneTry)
	}
	return state == "waiting-for-identity"
}

// awaitUndo gives the agent time to drop the endpoint, which would be in the way of a second try.
func (b *birth) awaitUndo(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, undoWait)
	defer cancel()
	for b.endpointState(ctx) != "" {
		time.Sleep(pollInterval)
	}
}

// endpointState is empty if there is no endpoint, or no answer.
func (b *birth) endpointState(ctx context.Context) string {
	var endpoint struct{ Status struct{ State string } }
	attachment := b.allocation() + ":" + b.cilium.env.get("CNI_IFNAME")
	_, _, body, err := get(ctx, b.agent, endpointsPath+"cni-attachment-id:"+url.PathEscape(attachment))
	if err != nil || json.Unmarshal(body, &endpoint) != nil {
		return ""
	}
	return endpoint.Status.State
}

// withGrant adds the grant to cilium-cni's request. It keeps every other field as it is, whatever release of Cilium wrote it.
func withGrant(plain []byte, given grant.Grant) ([]byte, error) {
	var fields map[string]json.RawMessage
	added, err := json.Marshal(struct {
		Labels    []string `json:"labels"`
		Name      string   `json:"k8s-pod-name"`
		Namespace string   `json:"k8s-namespace"`
	}{given.Labels, given.Name, given.Namespace})
	if err := errors.Join(err, json.Unmarshal(plain, &fields), json.Unmarshal(added, &fields)); err != nil {
		return nil, fmt.Errorf("labelling cilium-cni's request: %w", err)
	}
	return json.Marshal(fields)
}

func withBody(ctx context.Context, request *http.Request, body []byte) *http.Request {
	request = request.Clone(ctx)
	request.Body, request.ContentLength, request.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	return request
}

// refusesAllLabels says whether the agent's filter has left the endpoint no label. The response's body stays readable.
func refusesAllLabels(response *http.Response) bool {
	if response.StatusCode != http.StatusBadRequest {
		return false
	}
	body, _ := io.ReadAll(response.Body) // A part of a refusal is still a refusal.
	_ = response.Body.Close()
	response.Body = io.NopCloser(bytes.NewReader(body))
	return bytes.Contains(body, []byte(allFiltered))
}
