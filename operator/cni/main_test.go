package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/grant"
)

const (
	allocation = "11111111-2222-3333-4444-555555555555"
	plain      = `{"container-id":"` + allocation + `","future":9007199254740993,"labels":[]}`
	labelled   = `{"container-id":"` + allocation + `","future":9007199254740993,` +
		`"k8s-namespace":"shop","k8s-pod-name":"web.main[0]","labels":["netreap:nomad.job_id=web"]}`
)

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == delegateName {
		os.Exit(fakeCiliumCNI())
	}
	os.Exit(m.Run())
}

func fakeCiliumCNI() int {
	if os.Getenv("CNI_COMMAND") == "ADD" {
		client := http.Client{Transport: unixTransport(os.Getenv("CILIUM_SOCK"))}
		if response, err := client.Get("http://localhost/v1/config"); err == nil {
			_ = response.Body.Close()
		}
		request, _ := http.NewRequest(http.MethodPut, "http://localhost/v1/endpoint/cilium-local:0", strings.NewReader(plain))
		if response, err := client.Do(request); err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusCreated {
			fmt.Print(`{"code":999,"msg":"unable to create endpoint"}`)
			return 1
		}
	}
	fmt.Printf("%s(%s)", os.Getenv("CNI_COMMAND"), os.Getenv("CNI_ARGS"))
	return 0
}

// node is a directory with a cilium-cni, and fakes of the agent and the operator.
type node struct {
	*testing.T
	dir string

	mu sync.Mutex
	// creations are the bodies that the agent got, and waits what the operator was asked to wait.
	creations, waits []string
}

func newNode(t *testing.T) *node {
	dir, err := os.MkdirTemp("", "cni") // A socket's path is too short for t.TempDir.
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	self, err := os.Executable()
	require.NoError(t, err)
	require.NoError(t, os.Symlink(self, filepath.Join(dir, delegateName)))
	return &node{T: t, dir: dir}
}

func (n *node) serve(name string, handler http.HandlerFunc) {
	listener, err := net.Listen("unix", filepath.Join(n.dir, name))
	require.NoError(n, err)
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	n.Cleanup(func() { _ = server.Close() })
}

func (n *node) note(list *[]string, value string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	*list = append(*list, value)
}

func (n *node) operator(answer http.HandlerFunc) {
	n.serve("operator", func(w http.ResponseWriter, r *http.Request) {
		n.note(&n.waits, r.FormValue(grant.Wait))
		answer(w, r)
	})
}

// agent creates any endpoint with no labels, and leaves the others to withLabels.
func (n *node) agent(withLabels, other http.HandlerFunc) {
	n.serve("agent", func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPut {
			other(w, r)
			return
		}
		body, _ := io.ReadAll(r.Body)
		if n.note(&n.creations, string(body)); string(body) == plain {
			creates(w, r)
		} else {
			withLabels(w, r)
		}
	})
}

func (n *node) call(command, settings string) (string, int) {
	var stdout bytes.Buffer
	env := environment{
		"CNI_COMMAND=" + command, "CNI_CONTAINERID=" + allocation, "CNI_IFNAME=eth0", "CNI_PATH=/nowhere:" + n.dir,
		"CNI_ARGS=K8S_POD_NAME=forged", "CILIUM_SOCK=" + filepath.Join(n.dir, "agent"),
	}
	config := fmt.Sprintf(`{"operator-socket": %q%s}`, filepath.Join(n.dir, "operator"), settings)
	status := run(n.Context(), "netreap-cni", env, strings.NewReader(config), &stdout, io.Discard)
	return stdout.String(), status
}

func (n *node) mustAdd(settings string) {
	output, status := n.call("ADD", settings)
	require.Equal(n, "ADD()", output)
	require.Zero(n, status)
}

func (n *node) mustFail(settings string) (report failure) {
	output, status := n.call("ADD", settings)
	require.Equal(n, 1, status, output)
	require.NoError(n, json.Unmarshal([]byte(output), &report))
	return report
}

func grants(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != grant.Path+allocation {
		http.NotFound(w, r)
		return
	}
	_ = json.NewEncoder(w).Encode(grant.Grant{Labels: []string{"netreap:nomad.job_id=web"}, Name: "web.main[0]", Namespace: "shop"})
}

func creates(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusCreated) }
func hangs(_ http.ResponseWriter, r *http.Request)   { <-r.Context().Done() }

func answers(status int, text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { http.Error(w, text, status) }
}

func TestAdd(t *testing.T) {
	const short, strict = `, "identity-wait": "100ms"`, `, "identity-wait": "100ms", "without-identity": "fail"`
	notReady := answers(http.StatusServiceUnavailable, "no policies yet")
	for name, c := range map[string]struct {
		settings        string
		operator, agent http.HandlerFunc
		creations       []string
		failure         string
	}{
		"born with labels":        {"", grants, creates, []string{labelled}, ""},
		"operator away":           {short, nil, creates, []string{plain}, ""},
		"operator frozen":         {short, hangs, creates, []string{plain}, ""},
		"operator not ready":      {short, notReady, creates, []string{plain}, ""},
		"operator talks nonsense": {short, answers(http.StatusOK, "<html>"), creates, []string{plain}, ""},
		"no allocation":           {`, "without-identity": "fail"`, http.NotFound, creates, []string{plain}, ""},
		"all labels filtered":     {`, "without-identity": "fail"`, grants, answers(http.StatusBadRequest, allFiltered), []string{labelled, plain}, ""},
		"agent refuses":           {"", grants, answers(http.StatusBadRequest, "IP in use"), []string{labelled}, "unable to create endpoint"},
		"strict, operator away":   {strict, nil, creates, nil, "gave no labels"},
		"strict, not ready":       {strict, notReady, creates, nil, "no policies yet"},
		"agent away":              {"", grants, nil, nil, "cannot reach cilium-agent"},
		"bad wait":                {`, "identity-wait": "10"`, grants, creates, nil, `"identity-wait" is "10"`},
		"bad choice":              {`, "without-identity": "open"`, grants, creates, nil, `give "init" or "fail"`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			if c.operator != nil {
				n.operator(c.operator)
			}
			if c.agent != nil {
				n.agent(c.agent, http.NotFound)
			}
			if c.failure == "" {
				n.mustAdd(c.settings)
			} else {
				require.Contains(t, n.mustFail(c.settings).Msg, c.failure)
			}
			require.Equal(t, c.creations, n.creations)
			left, err := filepath.Glob(filepath.Join(n.dir, "add*"))
			require.NoError(t, err)
			require.Empty(t, left)
		})
	}
}

func TestAQueueWaitsOnce(t *testing.T) {
	const settings = `, "identity-wait": "500ms"`
	n := newNode(t)
	n.agent(creates, http.NotFound)
	n.mustAdd(settings)

	replies := make(chan http.HandlerFunc, 1)
	n.operator(func(w http.ResponseWriter, r *http.Request) { (<-replies)(w, r) })
	for _, reply := range []http.HandlerFunc{answers(http.StatusServiceUnavailable, "not yet"), grants, grants} {
		replies <- reply
		n.mustAdd(settings)
	}
	require.Equal(t, []string{plain, plain, labelled, labelled}, n.creations)
	require.Equal(t, []string{"0s", "0s"}, n.waits[:2])
	require.NotEqual(t, "0s", n.waits[2], "an answer ends the queue")
}

func TestAnOldQueueIsForgotten(t *testing.T) {
	p := config{socket: filepath.Join(t.TempDir(), "operator"), wait: time.Second}.patienceFor("labels")
	p.exhaust(io.EOF)
	require.Zero(t, p.left())
	require.NoError(t, os.Chtimes(p.file, time.Time{}, time.Now().Add(-queueGap)))
	require.Equal(t, time.Second, p.left())
}

func TestOnlyAMissingIdentityEndsACreation(t *testing.T) {
	for state, want := range map[string][]string{"waiting-for-identity": {labelled, plain}, "regenerating": {labelled}} {
		t.Run(state, func(t *testing.T) {
			t.Parallel()
			n, looked := newNode(t), make(chan struct{})
			var once sync.Once
			n.operator(grants)
			n.agent(func(w http.ResponseWriter, r *http.Request) {
				<-looked
				select {
				case <-r.Context().Done():
				case <-time.After(2 * time.Second):
					creates(w, r)
				}
			}, func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == endpointsPath+"cni-attachment-id:"+allocation+":eth0" {
					once.Do(func() { _, _ = fmt.Fprintf(w, `{"status": {"state": %q}}`, state); close(looked) })
				}
			})
			n.mustAdd(`, "identity-wait": "0s"`)
			require.Equal(t, want, n.creations)
		})
	}
}

func TestAGrantDoesNotOutliveTheAgentsRun(t *testing.T) {
	n, granted := newNode(t), make(chan struct{})
	n.operator(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-granted:
			answers(http.StatusServiceUnavailable, "no policies yet")(w, r)
		default:
			close(granted)
			grants(w, r)
		}
	})
	n.agent(creates, func(http.ResponseWriter, *http.Request) {
		<-granted
		_ = os.Chtimes(filepath.Join(n.dir, "agent"), time.Time{}, time.Now().Add(time.Hour))
	})
	n.mustAdd(`, "identity-wait": "200ms"`)
	require.Equal(t, []string{plain}, n.creations)
}

func TestOtherCommandsNeedNoOperator(t *testing.T) {
	for _, command := range []string{"DEL", "VERSION"} {
		output, status := newNode(t).call(command, `, "without-identity": "nonsense"`)
		require.Equal(t, command+"()", output)
		require.Zero(t, status)
	}
}

func TestMissingCiliumCNI(t *testing.T) {
	n := newNode(t)
	require.NoError(t, os.Remove(filepath.Join(n.dir, delegateName)))
	require.Contains(t, n.mustFail("").Msg, "install it in Nomad's cni_path")
}

func TestNomadsFingerprintReadsNoInput(t *testing.T) {
	var stderr bytes.Buffer
	require.Zero(t, run(t.Context(), "netreap-cni", nil, nil, nil, &stderr))
	require.Equal(t, "CNI netreap-cni plugin devel\n", stderr.String())
}

func TestLinksAlmostNothing(t *testing.T) {
	output, err := exec.Command("go", "list", "-deps", "-f", "{{if not .Standard}}{{.Name}}{{end}}").Output()
	require.NoError(t, err)
	require.Equal(t, []string{"grant", "main", "unix", "version"}, slices.Sorted(strings.FieldsSeq(string(output))))
}
