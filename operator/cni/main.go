// Command netreap-cni is a CNI plugin that stands in front of cilium-cni, so
// that an allocation's endpoint is created with its labels. It runs for each
// allocation under Nomad's one CNI lock, so it imports almost nothing, to start quickly.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/netreap/netreap/pkg/version"
)

func main() {
	os.Exit(run(context.Background(), os.Args[0], os.Environ(), os.Stdin, os.Stdout, os.Stderr))
}

// Error codes of the CNI specification.
const (
	codeInvalidConfig = 7
	codeTryAgainLater = 11
	codeInternal      = 999
)

// failure is an error as the CNI specification words it. Nomad shows Msg in the allocation's events.
type failure struct {
	Code int    `json:"code"`
	Msg  string `json:"msg"`
}

func (f *failure) Error() string { return f.Msg }

func run(ctx context.Context, self string, env environment, stdin io.Reader, stdout, stderr io.Writer) int {
	if env.get("CNI_COMMAND") == "" {
		// Nomad reads a node attribute from this line.
		_, _ = fmt.Fprintln(stderr, "CNI netreap-cni plugin", version.String())
		return 0
	}
	output, err := dispatch(ctx, self, env, stdin, stderr)
	if err != nil && len(output) == 0 {
		report, ok := errors.AsType[*failure](err)
		if !ok {
			report = &failure{codeInternal, err.Error()}
		}
		output, _ = json.Marshal(report) // A number and a string always marshal.
	}
	if _, errWrite := stdout.Write(output); err != nil || errWrite != nil {
		return 1
	}
	return 0
}

// dispatch hands every command but CHECK, and cilium-cni's ADD, straight to the plugin behind this one.
func dispatch(ctx context.Context, self string, env environment, stdin io.Reader, stderr io.Writer) ([]byte, error) {
	cilium, err := newDelegate(self, env, stdin, stderr)
	switch command := env.get("CNI_COMMAND"); {
	case command == "CHECK" && cilium.other != "":
		// portmap's CHECK fails once a firewall has flushed its rules, and Nomad would destroy a network that works.
		return nil, nil
	case command == "CHECK":
		// A missing cilium-cni is no reason to take a network away.
		return nil, check(ctx, cilium)
	case err != nil:
		return nil, err
	case command != "ADD" || cilium.other != "":
		return cilium.run(ctx)
	}
	config, err := parseConfig(cilium.config)
	if err != nil {
		return nil, &failure{codeInvalidConfig, "the netreap-cni entry of the conflist: " + err.Error()}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	birth := newBirth(ctx, config, cilium)
	result, err := add(ctx, config, cilium, birth)
	if err != nil {
		return result, err
	}
	return withResolver(ctx, result, config, cilium, birth.namespace()), nil
}
