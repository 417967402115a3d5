// Package offline holds the policy commands that need neither a store nor an agent.
package offline

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/advice"
	"github.com/netreap/netreap/pkg/policy/lockout"
)

// ReadFile reads a file of up to policy.MaxSize bytes. The path "-" is standard input.
func ReadFile(cmd *cobra.Command, path string) ([]byte, error) {
	data, err := read(cmd, path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", displayName(path), err)
	}
	return data, nil
}

// read is ReadFile with errors that do not name the file, for callers that name it themselves.
func read(cmd *cobra.Command, path string) (data []byte, err error) {
	defer func() {
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
	}()
	in := cmd.InOrStdin()
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		in = file
	}
	data, err = io.ReadAll(io.LimitReader(in, policy.MaxSize+1))
	if len(data) > policy.MaxSize {
		return nil, fmt.Errorf("it is larger than the limit of %d MiB", policy.MaxSize>>20)
	}
	return data, err
}

func displayName(path string) string {
	if path == "-" {
		return "standard input"
	}
	return cli.Text(path)
}

// Parse reads a new policy, and checks that the agent can enforce it. parsed has the rules as written.
// scoped has them as nodes get them: confined to the namespace scope, unless that is empty.
func Parse(data []byte, scope string, agent policy.Agent) (parsed policy.Parsed, scoped policy.Rules, err error) {
	if parsed, err = (policy.Reading{Scope: scope}).Parse(data); err == nil {
		scoped, err = parsed.Rules, parsed.Rules.Check(agent)
	}
	if err == nil && scope != "" {
		scoped, err = parsed.Rules.Scope(scope)
	}
	return parsed, scoped, err
}

// Advise returns the warnings that depend on more than one file, by policy. The files are judged together, since one may allow what another closes.
func Advise(policies map[string]policy.Rules, groups []Group) map[string][]string {
	var known []advice.Workload
	for _, g := range groups {
		known = append(known, g.Known())
	}
	warnings, hostRules := advice.On(policies, advice.Context{Workloads: known}), lockout.Set{}
	for name, rules := range policies {
		hostRules.Put(name, rules.JSON())
	}
	for name, cuts := range lockout.Advise(nil, hostRules, lockout.UsualKVStore(), lockout.Assumed("the servers of Nomad", nomad.RPCPort)) {
		warnings[name] = append(warnings[name], cuts...)
	}
	return warnings
}

func warn(cmd *cobra.Command, path string, warnings []string) {
	for _, warning := range warnings {
		cmd.PrintErrf("%s: warning: %s\n", displayName(path), cli.Text(warning))
	}
}
