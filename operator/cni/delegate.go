package main

import (
	"bytes"
	"cmp"
	"context"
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

// delegate is a call of the stock cilium-cni.
type delegate struct {
	path   string
	env    environment
	config []byte
	stderr io.Writer
}

func newDelegate(self string, env environment, stdin io.Reader, stderr io.Writer) (delegate, error) {
	config, err := io.ReadAll(stdin)
	if err != nil {
		return delegate{}, fmt.Errorf("reading the network configuration: %w", err)
	}
	// A job sets CNI arguments, and cilium-cni would take an endpoint's name from them.
	env = append(slices.Clone(env), "CNI_ARGS=")
	// VERSION comes with no usable CNI_PATH.
	dirs := append(filepath.SplitList(env.get("CNI_PATH")), filepath.Dir(self))
	for _, dir := range dirs {
		if path, err := exec.LookPath(filepath.Join(dir, delegateName)); err == nil && filepath.IsAbs(path) {
			return delegate{path: path, env: env, config: config, stderr: stderr}, nil
		}
	}
	return delegate{}, fmt.Errorf("there is no %s in %s: install it in Nomad's cni_path", delegateName, strings.Join(slices.Compact(dirs), ", "))
}

// run returns what cilium-cni printed: a result, or with an error its own report.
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
