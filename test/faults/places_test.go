//go:build faults

package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/netreap/netreap/cells/api"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/test/lab"
)

// place is where a person or a program learns of a node's fault.
type place struct {
	name string
	// look returns what it says, and whether it gives the alarm: exit status 1, or the like.
	look func(context.Context) (text string, alarm bool, err error)
	// onNode is true if it needs no kvstore.
	onNode bool
	// public is true if it needs no token, and so gives only the outline of a fault.
	public bool
	// general is true if other things than faults give its alarm too, such as a policy that selects no job.
	general bool
}

func (p place) shows(ctx context.Context, f report.Fault) error {
	text, alarm, err := p.look(ctx)
	if p.public {
		f.Cause, f.Remedy = f.Kind.Outline()
	}
	if err == nil && (!alarm || !strings.Contains(text, f.Cause) || !strings.Contains(text, f.Remedy)) {
		return fmt.Errorf("it does not show %q (alarm: %t):\n%s", f, alarm, text)
	}
	return err
}

// isClear takes the fault that was shown, if one was.
func (p place) isClear(ctx context.Context, f report.Fault) error {
	text, alarm, err := p.look(ctx)
	if err == nil && (alarm && !p.general || f.Cause != "" && strings.Contains(text, f.Cause)) {
		return fmt.Errorf("it is not clear:\n%s", text)
	}
	return err
}

// places are all that must show a fault of the step's node.
func (i injection) places() []place {
	other := i.Nodes[(i.node+1)%len(i.Nodes)]
	command := func(host *lab.Host, args ...string) func(context.Context) (string, bool, error) {
		return func(ctx context.Context) (string, bool, error) { return exitsWith1(host.Netreap(ctx, args...)) }
	}
	return []place{
		{name: "policy status", look: command(i.Hub, i.command("status", "--wait", "--timeout=3s")...)},
		{name: "apply --wait", look: i.applyAndWait},
		{name: "status", look: command(i.target.Host, "status"), onNode: true, general: true},
		{name: "status --cluster", look: command(i.Hub, i.withStores("status", "--cluster")...), general: true},
		{name: "doctor", look: command(i.target.Host, "doctor"), onNode: true, general: true},
		{name: "doctor on another node", look: command(other.Host, "doctor"), general: true},
		{name: "/readyz", look: i.readiness, onNode: true, public: true},
		{name: "/metrics", look: i.faultMetrics, onNode: true, public: true},
		{name: "the page's data", look: func(ctx context.Context) (string, bool, error) { return i.pageData(ctx, other) }},
	}
}

func exitsWith1(out string, err error) (string, bool, error) {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 {
		return out + err.Error(), true, nil
	}
	return out, false, err
}

// applyAndWait applies a policy that is stored already. Its --wait must still ask the nodes.
func (i injection) applyAndWait(ctx context.Context) (string, bool, error) {
	file := filepath.Join(i.Dir, "filler-0.json")
	if err := os.WriteFile(file, []byte(allow(job("web"), job("friend"), firstFiller)), 0o600); err != nil {
		return "", false, err
	}
	return exitsWith1(i.Hub.Netreap(ctx, i.command("apply", file, "--wait", "--timeout=3s")...))
}

// readiness also wants /healthz to pass, since a restart of the operator mends no fault.
func (i injection) readiness(ctx context.Context) (string, bool, error) {
	if text, status, err := getPublic(ctx, i.target, "/healthz"); err != nil || status != http.StatusOK {
		return "", false, errors.Join(err, fmt.Errorf("/healthz answers %d: %s", status, text))
	}
	text, status, err := getPublic(ctx, i.target, "/readyz")
	return text, status != http.StatusOK, err
}

var faultSeries = regexp.MustCompile(`(?m)^netreap_faults\{(kind="[^"]+")\} [1-9]`)

// faultMetrics gives the series that describe the kinds of fault that the node counts.
func (i injection) faultMetrics(ctx context.Context) (text string, alarm bool, err error) {
	all, _, err := getPublic(ctx, i.target, "/metrics")
	for _, series := range faultSeries.FindAllStringSubmatch(all, -1) {
		text += regexp.MustCompile(`(?m)^netreap_fault_info\{.*` + series[1] + `.*\n`).FindString(all)
	}
	if alarm = !strings.Contains(all, "\nnetreap_ready 1\n"); err == nil && !alarm && text != "" {
		err = fmt.Errorf("netreap_ready is 1 beside %s", text)
	}
	return text, alarm, err
}

// pageData reads what the page on a node shows of the step's node.
func (i injection) pageData(ctx context.Context, on *lab.Node) (text string, alarm bool, err error) {
	cluster, err := getAPI[overview.Cluster](ctx, on, "/v1/cluster")
	for _, r := range cluster.Reports {
		if r.Name == i.target.Name {
			text, alarm = fmt.Sprint(r.Faults), len(r.Faults) > 0
		}
	}
	if alarm && slices.ContainsFunc(cluster.Policies, func(p overview.Rollout) bool { return p.Enforcing == len(i.Nodes) }) {
		err = errors.New("a policy counts as enforced on all nodes")
	}
	return text, alarm, err
}

// ownReport asks the node's operator for its report.
func ownReport(ctx context.Context, node *lab.Node) (report.Node, error) {
	status, err := getAPI[overview.Node](ctx, node, "/v1/status")
	return status.Report, err
}

func getAPI[T any](ctx context.Context, node *lab.Node, path string) (answer T, err error) {
	text, status, err := get(ctx, node, api.DefaultAddress+path)
	if err != nil || status != http.StatusOK {
		return answer, errors.Join(err, fmt.Errorf("%s answers %d: %s", path, status, text))
	}
	err = json.Unmarshal([]byte(text), &answer)
	return answer, err
}

// getPublic asks at the port that Nomad gave the operator for its health and metrics.
func getPublic(ctx context.Context, node *lab.Node, path string) (text string, status int, err error) {
	pid, err := node.OperatorPid()
	if err != nil {
		return "", 0, err
	}
	env, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	for variable := range strings.SplitSeq(string(env), "\x00") {
		if address, found := strings.CutPrefix(variable, "NETREAP_METRICS_ADDRESS="); found {
			return get(ctx, node, address+path)
		}
	}
	return "", 0, errors.Join(err, errors.New("the operator has no NETREAP_METRICS_ADDRESS"))
}

func get(ctx context.Context, node *lab.Node, address string) (text string, status int, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address, nil)
	if err != nil {
		return "", 0, err
	}
	client := http.Client{Timeout: 20 * time.Second, Transport: &http.Transport{DialContext: node.Netns().DialContext, DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return "", 0, err
	}
	body, err := io.ReadAll(response.Body)
	return string(body), response.StatusCode, errors.Join(err, response.Body.Close())
}
