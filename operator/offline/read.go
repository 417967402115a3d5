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
	"github.com/netreap/netreap/pkg/policy"
)

// ReadFile reads a file of up to policy.MaxSize bytes. The path "-" is standard input.
func ReadFile(cmd *cobra.Command, path string) ([]byte, error) {
	data, err := read(cmd, path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", displayName(path), err)
	}
	return data, nil
}

// read gives errors that do not name the file.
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

// load reads a policy that the agent can enforce. Its errors do not name the file.
func load(cmd *cobra.Command, path string, agent policy.Agent) (policy.Parsed, error) {
	data, err := read(cmd, path)
	if err != nil {
		return policy.Parsed{}, err
	}
	parsed, err := policy.Parse(data)
	if err != nil {
		return parsed, err
	}
	return parsed, parsed.Rules.Check(agent)
}

func warn(cmd *cobra.Command, path string, warnings []string) {
	for _, warning := range warnings {
		cmd.PrintErrf("%s: warning: %s\n", displayName(path), warning)
	}
}
