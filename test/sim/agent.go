// Package sim is a simulated node, for tests and the demo where the lab cannot
// run. It sends no packets. The contract tests hold it and the real components
// to the same behaviour.
package sim

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/workload"
)

// object is a JSON object in the agent's API, of which only parts are simulated.
type object = map[string]any

// Agent simulates a cilium-agent: 1.20 with a policy directory, or 1.15 with REST.
type Agent struct {
	// Dir holds the socket and the state directory.
	Dir       string
	Minor     int
	PolicyDir string
	KVStore   store.Settings
	Cluster   string
	// Refuses, if set, is text that makes the rules in a request invalid.
	Refuses string
	// HostFirewall is --enable-host-firewall, on the device eth0.
	HostFirewall bool
	// RestoresFor is how long it lists no endpoint after a start, although it answers.
	RestoresFor time.Duration

	mu        sync.Mutex
	server    *httptest.Server
	endpoints map[int]*endpoint
	lastID    int
	// rules are by file, or under "" for those sent by REST.
	rules    map[string]policy.Rules
	past     []map[string]policy.Rules
	files    map[string]os.FileInfo
	revision int
	// computed is the revision at which the host's policy was last computed.
	computed int
	// watched is the directory as the agent found it, held open so that no other can take its inode.
	watched *os.File
	audit   bool
	started time.Time
	// lists counts the requests for all rules.
	lists  int
	writes int
	fatal  error
}

type endpoint struct {
	container string
	labels    []string
}

// Socket is the API's path.
func (a *Agent) Socket() string { return filepath.Join(a.Dir, "cilium.sock") }

// Start starts the agent, or restarts it: endpoints stay, and rules sent by REST are lost.
func (a *Agent) Start() error {
	a.Stop()
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := os.MkdirAll(filepath.Join(a.Dir, "state"), 0o700); err != nil {
		return err
	}
	if a.endpoints == nil {
		a.endpoints = map[int]*endpoint{}
	}
	a.rules, a.files, a.revision, a.fatal = map[string]policy.Rules{}, map[string]os.FileInfo{}, 1, nil
	if a.PolicyDir != "" {
		var err error
		if a.watched, err = os.Open(a.PolicyDir); err != nil {
			return err
		}
	}
	// A starting agent loads every file before its datapath follows.
	past := a.past
	if a.loadDirectory(); a.fatal != nil {
		return a.fatal
	}
	a.past = past
	a.advance()
	a.computed = a.revision
	listener, err := net.Listen("unix", a.Socket())
	if err != nil {
		return err
	}
	a.started = time.Now()
	routes := http.NewServeMux()
	for pattern, handle := range map[string]func(*http.Request) (int, any){
		"GET /v1/config": a.config, "GET /v1/healthz": a.health, "GET /v1/debuginfo": a.debugInfo,
		"GET /v1/endpoint": a.listEndpoints, "/v1/endpoint/{id}": a.oneEndpoint, "/v1/policy": a.policy,
		"GET /v1/identity": a.listIdentities,
	} {
		routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			a.mu.Lock()
			defer a.mu.Unlock()
			a.loadDirectory()
			if r.Method != http.MethodGet {
				a.writes++
			}
			code, body := handle(r)
			w.WriteHeader(code)
			_ = json.NewEncoder(w).Encode(body)
		})
	}
	a.server = &httptest.Server{Listener: listener, Config: &http.Server{Handler: routes}}
	a.server.Start()
	return nil
}

// Stop takes the API away.
func (a *Agent) Stop() {
	a.mu.Lock()
	server := a.server
	a.server = nil
	a.mu.Unlock()
	if server != nil {
		server.Close()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	_ = a.watched.Close() // There may be none.
}

// Writes counts the requests that could change something, and the files that were loaded.
func (a *Agent) Writes() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.loadDirectory()
	return a.writes
}

func (a *Agent) config(*http.Request) (int, any) {
	return http.StatusOK, object{"spec": a.spec(), "status": object{
		"kvstoreConfiguration":   object{"type": a.KVStore.Kind, "options": a.KVStore.Options},
		"daemonConfigurationMap": object{"ClusterName": a.Cluster, "IdentityAllocationMode": "kvstore", "EnableICMPRules": true, "MaxConnectedClusters": 255, "EnableHostFirewall": a.HostFirewall, "Devices": []string{"eth0"}},
	}}
}

// Audit turns audit mode on or off, for the agent and its endpoints. It changes no verdict of Allows.
func (a *Agent) Audit(on bool) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.audit = on
	a.advance()
	a.computed = a.revision
	return nil
}

func (a *Agent) spec() object {
	return object{"policy-enforcement": "default", "options": object{"PolicyAuditMode": map[bool]string{true: "Enabled", false: "Disabled"}[a.audit]}}
}

// Lists counts the requests for all rules, which cost a real agent much.
func (a *Agent) Lists() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.lists
}

func (a *Agent) health(*http.Request) (int, any) {
	return http.StatusOK, object{
		"cilium":  object{"msg": fmt.Sprintf("1.%d.0 (simulated)", a.Minor)},
		"cluster": object{"self": a.Cluster + "/simulated"},
	}
}

func (a *Agent) debugInfo(*http.Request) (int, any) {
	return http.StatusOK, object{"environment-variables": []string{"static-cnp-path:" + a.PolicyDir}}
}

// AddEndpoint does what cilium-cni does.
func (a *Agent) AddEndpoint(containerID string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.lastID++
	a.endpoints[a.lastID] = &endpoint{container: containerID, labels: []string{workload.LabelInit}}
	return os.Mkdir(a.stateOf(a.lastID), 0o700)
}

// AddHostEndpoint adds the endpoint that stands for the node.
func (a *Agent) AddHostEndpoint() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.lastID++
	a.endpoints[a.lastID] = &endpoint{labels: []string{policy.LabelHost}}
}

func (a *Agent) stateOf(id int) string { return filepath.Join(a.Dir, "state", strconv.Itoa(id)) }

// Labels are those of a container's endpoint, or nil if it has none.
func (a *Agent) Labels(containerID string) []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, e := range a.endpoints {
		if e.container == containerID {
			return e.labels
		}
	}
	return nil
}

func (a *Agent) describe(id int) object {
	return object{"id": id, "spec": a.spec(), "status": object{
		"state":                "ready",
		"external-identifiers": object{"cni-attachment-id": a.endpoints[id].container + ":eth0"},
		"labels":               object{"security-relevant": a.endpoints[id].labels},
		"policy":               object{"realized": object{"policy-revision": a.revision}},
	}}
}

func (a *Agent) listEndpoints(*http.Request) (int, any) {
	if time.Since(a.started) < a.RestoresFor {
		return http.StatusOK, []object{}
	}
	const hostID = 4095
	list := []object{{"id": hostID, "spec": a.spec(), "status": object{
		"state":  "ready",
		"labels": object{"security-relevant": []string{"reserved:host"}},
		"policy": object{"realized": object{"policy-revision": a.revision}, "spec": object{"policy-revision": a.computed}},
	}}}
	for _, id := range slices.Sorted(maps.Keys(a.endpoints)) {
		list = append(list, a.describe(id))
	}
	return http.StatusOK, list
}

func (a *Agent) oneEndpoint(r *http.Request) (int, any) {
	for id, e := range a.endpoints {
		if name := r.PathValue("id"); name != "cilium-local:"+strconv.Itoa(id) && !strings.HasPrefix(name, "cni-attachment-id:"+e.container+":") {
			continue
		}
		switch r.Method {
		case http.MethodPatch:
			var change struct{ Labels []string }
			if err := json.NewDecoder(r.Body).Decode(&change); err != nil {
				return http.StatusBadRequest, err.Error()
			}
			e.labels = slices.Sorted(slices.Values(change.Labels))
		case http.MethodDelete:
			delete(a.endpoints, id)
			return http.StatusOK, os.Remove(a.stateOf(id))
		}
		return http.StatusOK, a.describe(id)
	}
	return http.StatusNotFound, nil
}
