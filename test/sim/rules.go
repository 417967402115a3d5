package sim

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/workload"
)

// loadDirectory reads the files that have changed, by the agent's own steps.
func (a *Agent) loadDirectory() {
	if a.PolicyDir == "" {
		return
	}
	watched, _ := a.watched.Stat()
	var paths []string
	if now, err := os.Stat(a.PolicyDir); err == nil && os.SameFile(watched, now) {
		paths, _ = filepath.Glob(filepath.Join(a.PolicyDir, "*.yaml"))
	} else if watched == nil || watched.Sys().(*syscall.Stat_t).Nlink > 0 {
		// The agent has stopped, or its directory was moved away with the files in it.
		return
	}
	for path := range a.files {
		if !slices.Contains(paths, path) {
			delete(a.files, path)
			delete(a.rules, path)
			a.advance()
		}
	}
	for _, path := range paths {
		info, err := os.Stat(path)
		if old := a.files[path]; err != nil || (old != nil && os.SameFile(old, info) && old.ModTime().Equal(info.ModTime())) {
			continue
		}
		a.files[path] = info
		a.writes++
		if a.rules[path], err = a.readFile(path); err != nil {
			a.fatal = fmt.Errorf("the agent would exit on %s: %w", path, err)
		}
		a.advance()
	}
}

func (a *Agent) readFile(path string) (policy.Rules, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	imported, err := policy.ReadManifest(data, policy.Agent{Minor: a.Minor, ICMPRules: true, NonDefaultDeny: true})
	if err != nil {
		return nil, err
	}
	if data, err = json.Marshal(imported); err != nil {
		return nil, err
	}
	rules, err := policy.Decode(data)
	for i := range rules {
		rules[i].Labels = []policy.Label{{Source: "directory", Key: "filename", Value: filepath.Base(path)}}
	}
	return rules, err
}

func (a *Agent) policy(r *http.Request) (int, any) {
	if r.Method != http.MethodGet {
		if a.Minor > 18 {
			return http.StatusMethodNotAllowed, nil
		}
		if code, reason := a.changeRules(r); code != http.StatusOK {
			return code, reason
		}
		a.advance()
	} else {
		a.lists++
	}
	all := slices.Concat(slices.Collect(maps.Values(a.rules))...)
	return http.StatusOK, struct {
		Policy   string `json:"policy"`
		Revision int    `json:"revision"`
	}{string(all.JSON()), a.revision}
}

func (a *Agent) changeRules(r *http.Request) (code int, reason string) {
	if r.Method == http.MethodDelete {
		var labels []string
		if json.NewDecoder(r.Body).Decode(&labels) != nil || !a.removeRules(labels) {
			return http.StatusNotFound, ""
		}
		return http.StatusOK, ""
	}
	var text string
	err := json.NewDecoder(r.Body).Decode(&text)
	rules, decodeErr := policy.Decode([]byte(text))
	if err != nil || decodeErr != nil {
		return http.StatusBadRequest, ""
	}
	if _, err := policy.Parse([]byte(text)); err != nil {
		return http.StatusInternalServerError, err.Error()
	}
	if a.Refuses != "" && strings.Contains(text, a.Refuses) {
		return http.StatusInternalServerError, "the agent does not take " + a.Refuses
	}
	if labels := r.URL.Query().Get("replace-with-labels"); labels != "" {
		if a.removeRules(strings.Split(labels, ",")) {
			a.revision++
		}
	}
	if r.URL.Query().Has("replace") {
		for _, rule := range rules {
			if a.removeRules(labelsOf(rule)) {
				a.revision++
			}
		}
	}
	a.rules[""] = append(a.rules[""], rules...)
	return http.StatusOK, ""
}

func labelsOf(rule policy.Rule) (labels []string) {
	for _, label := range rule.Labels {
		labels = append(labels, label.Source+":"+label.Key+"="+label.Value)
	}
	return labels
}

// removeRules removes each rule that has all the labels.
func (a *Agent) removeRules(labels []string) bool {
	before := len(a.rules[""])
	a.rules[""] = slices.DeleteFunc(slices.Clone(a.rules[""]), func(rule policy.Rule) bool {
		return !slices.ContainsFunc(labels, func(label string) bool { return !slices.Contains(labelsOf(rule), label) })
	})
	return len(a.rules[""]) < before
}

// Allows asks Cilium's policy engine whether the loaded rules let one container open a TCP port of another.
func (a *Agent) Allows(from, to string, port uint16) (bool, error) {
	source, destination := a.Labels(from), a.Labels(to)
	if source == nil || destination == nil {
		return false, errors.New("no such endpoint")
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.loadDirectory(); a.fatal != nil || slices.Contains(slices.Concat(source, destination), workload.LabelInit) {
		return false, a.fatal
	}
	return allows(a.rules, source, destination, port)
}

// HostRules are the loaded rules that have a nodeSelector.
func (a *Agent) HostRules() policy.Rules {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.loadDirectory()
	host, _ := slices.Concat(slices.Collect(maps.Values(a.rules))...).SplitHost()
	return host
}

// advance raises the revision after a change of rules. It records each set of rules, since a real datapath may enforce any of them.
func (a *Agent) advance() {
	a.revision++
	if a.past != nil {
		a.past = append(a.past, maps.Clone(a.rules))
	}
}

// Record starts to keep every set of rules that the agent goes through.
func (a *Agent) Record() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.loadDirectory()
	a.past = []map[string]policy.Rules{maps.Clone(a.rules)}
}

// Allowed is Allows for each set of rules since Record, in order.
func (a *Agent) Allowed(from, to string, port uint16) ([]bool, error) {
	source, destination := a.Labels(from), a.Labels(to)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.loadDirectory()
	verdicts, errs := make([]bool, len(a.past)), make([]error, len(a.past))
	for i, rules := range a.past {
		verdicts[i], errs[i] = allows(rules, source, destination, port)
	}
	return verdicts, errors.Join(a.fatal, errors.Join(errs...))
}

func allows(rules map[string]policy.Rules, source, destination []string, port uint16) (bool, error) {
	engine, err := explain.New(rules)
	if err != nil {
		return false, err
	}
	verdict, err := engine.Explain(explain.Peer{Labels: source}, explain.Peer{Labels: destination}, port, "TCP")
	return verdict.Allowed(), err
}
