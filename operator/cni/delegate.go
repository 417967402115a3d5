package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const delegateName = "cilium-cni"

// environment is a process's variables, as NAME=value. The last of a name counts.
type environment []string

func (e environment) get(name string) string {
	for _, variable := range slices.Backward(e) {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value
		}
	}
	return ""
}

// delegate is a call of the stock cilium-cni, or of the plugin that the conflist's entry names.
type delegate struct {
	// other is that name, or empty.
	other  string
	path   string
	env    environment
	config []byte
	stderr io.Writer
	// arguments are CNI_ARGS, which the plugin does not get.
	arguments string
}

// newDelegate reads the configuration and finds the plugin. Even with an error it fills in what it can, which is enough for CHECK.
func newDelegate(self string, env environment, stdin io.Reader, stderr io.Writer) (d delegate, err error) {
	// A job sets CNI arguments, and cilium-cni would take an endpoint's name from them.
	d = delegate{env: append(slices.Clone(env), "CNI_ARGS="), stderr: stderr, arguments: env.get("CNI_ARGS")}
	if d.config, err = io.ReadAll(stdin); err != nil {
		return d, fmt.Errorf("reading the network configuration: %w", err)
	}
	// VERSION comes with no usable CNI_PATH.
	dirs := append(filepath.SplitList(env.get("CNI_PATH")), filepath.Dir(self))
	var entry struct{ Run string }
	_ = json.Unmarshal(d.config, &entry) // Whoever reads the rest says what is wrong with it.
	d.other = entry.Run
	name := cmp.Or(d.other, delegateName)
	if d.path = findPlugin(name, dirs); d.path == "" {
		return d, fmt.Errorf("there is no %s in %s: install it in Nomad's cni_path", name, strings.Join(slices.Compact(dirs), ", "))
	}
	return d, nil
}

// findPlugin is empty if none of the directories has that program.
func findPlugin(name string, dirs []string) string {
	for _, dir := range dirs {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(path) {
			return path
		}
	}
	return ""
}

// run returns what the plugin printed: a result, or with an error its own report.
func (d delegate) run(ctx context.Context, extraEnv ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, d.path)
	cmd.Env, cmd.Stdin, cmd.Stderr = slices.Concat(d.env, extraEnv), bytes.NewReader(d.config), d.stderr
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("running %s: %w", d.path, err)
	}
	return output, err
}

// agentSocket is where cilium-cni would look for the agent.
func (d delegate) agentSocket() string {
	return strings.TrimPrefix(cmp.Or(d.env.get("CILIUM_SOCK"), "/var/run/cilium/cilium.sock"), "unix://")
}
