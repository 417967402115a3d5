//go:build linux

package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
)

// OperatorJob is the ID of the system job in nomad/netreap.nomad.hcl.
const OperatorJob = "netreap"

// Binary builds netreap, once for the lab, and returns its path on every host.
func (l *Lab) Binary() (string, error) { return l.build("netreap", "./operator", "NETREAP_LAB_BINARY") }

// Netreap runs a netreap command on the host, as Run does.
func (h *Host) Netreap(ctx context.Context, args ...string) (string, error) {
	binary, err := h.lab.Binary()
	if err != nil {
		return "", err
	}
	return h.Run(ctx, append([]string{binary}, args...)...)
}

// SpawnNetreap starts netreap on the host outside Nomad, as Spawn does.
func (h *Host) SpawnNetreap(name string, args ...string) (*Daemon, error) {
	binary, err := h.lab.Binary()
	if err != nil {
		return nil, err
	}
	return h.Spawn(name, append([]string{binary}, args...)...)
}

// operatorSpec is the shipped system job, running this checkout's netreap with args.
func (l *Lab) operatorSpec(args ...string) (*nomad.Job, error) {
	binary, errBuild := l.Binary()
	source, errRead := repoFile("nomad/netreap.nomad.hcl")
	list, errList := json.Marshal(append([]string{}, args...))
	if err := errors.Join(errBuild, errRead, errList); err != nil {
		return nil, err
	}
	program := fmt.Sprintf("binary = %q", binary)
	if l.opts.Docker {
		program = fmt.Sprintf("image = %q", operatorImage)
	}
	spec, err := l.Nomad.Jobs().ParseHCLOpts(&nomad.JobsParseRequest{
		JobHCL: source, Variables: fmt.Sprintf("%s\nargs = %s\n", program, list), Canonicalize: true,
	})
	if err != nil {
		return nil, fmt.Errorf("parsing the operator's job: %w", err)
	}
	task, env := spec.TaskGroups[0].Tasks[0], map[string]string{}
	maps.Copy(env, task.Env)
	maps.Copy(env, l.OperatorEnv)
	task.Env = env
	return spec, nil
}

// RunOperator submits the system job, or updates it, and waits until its
// process exists with these arguments on every node whose Nomad client runs.
func (l *Lab) RunOperator(ctx context.Context, args ...string) error {
	spec, err := l.operatorSpec(args...)
	if err != nil {
		return err
	}
	if err := l.GrantOperator(ctx); err != nil {
		return fmt.Errorf("giving the operator its rights in Nomad: %w", err)
	}
	if err := l.Submit(ctx, spec); err != nil {
		return fmt.Errorf("submitting the operator's job: %w", err)
	}
	return Await(ctx, "the operator's job", func() error {
		for _, n := range l.Nodes {
			if _, argv := n.operatorProcess(); n.NomadClient.Running() && (argv == nil || !slices.Equal(argv[1:], args)) {
				stubs, _, err := l.Nomad.Jobs().Allocations(OperatorJob, false, nil)
				return errors.Join(err, fmt.Errorf("it does not run on %s%s\n%s", n.Name, lastEvents(stubs), tail(n.OperatorLog(), 10)))
			}
		}
		return nil
	})
}

// GrantOperator binds the shipped ACL policy to the job's workload identity,
// if ACLs are on. RunOperator does so too.
func (l *Lab) GrantOperator(ctx context.Context) error {
	if !l.opts.NomadACL {
		return nil
	}
	rules, err := repoFile("nomad/acl/nomad.hcl")
	if err != nil {
		return err
	}
	policy := &nomad.ACLPolicy{Name: OperatorJob, Rules: rules, JobACL: &nomad.JobACL{Namespace: nomad.DefaultNamespace, JobID: OperatorJob}}
	_, err = l.Nomad.ACLPolicies().Upsert(policy, new(nomad.WriteOptions).WithContext(ctx))
	return err
}

// StopOperator stops the system job and waits until its processes have ended.
func (l *Lab) StopOperator(ctx context.Context) error {
	if _, _, err := l.Nomad.Jobs().Deregister(OperatorJob, false, new(nomad.WriteOptions).WithContext(ctx)); err != nil {
		return err
	}
	return Await(ctx, "the end of the operator's job", func() error {
		for _, n := range l.Nodes {
			if pid, _ := n.operatorProcess(); pid != 0 {
				return fmt.Errorf("it runs on %s", n.Name)
			}
		}
		return nil
	})
}

// OperatorPid is the ID of the system job's process on the node, as this process sees it.
func (n *Node) OperatorPid() (int, error) {
	pid, _ := n.operatorProcess()
	if pid == 0 {
		return 0, fmt.Errorf("the operator does not run on %s", n.Name)
	}
	return pid, nil
}

// operatorProcess finds the netreap in the node's network namespace that Nomad
// started. It skips a process that ends while it looks.
func (n *Node) operatorProcess() (pid int, argv []string) {
	want, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", n.holder.Load().pid))
	if err != nil {
		return 0, nil
	}
	dirs, _ := filepath.Glob("/proc/[0-9]*") // The pattern is well formed.
	for _, dir := range dirs {
		if ns, err := os.Readlink(dir + "/ns/net"); err != nil || ns != want {
			continue
		}
		argv, env := nulSeparated(dir+"/cmdline"), nulSeparated(dir+"/environ")
		if filepath.Base(argv[0]) == "netreap" && slices.Contains(env, "NOMAD_JOB_ID="+OperatorJob) {
			if pid, err := strconv.Atoi(filepath.Base(dir)); err == nil {
				return pid, argv
			}
		}
	}
	return 0, nil
}

func nulSeparated(file string) []string {
	text, _ := os.ReadFile(file) // A process that has ended has no entries.
	return strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00")
}

// OperatorLog is the output of all the system job's allocations on the node.
func (n *Node) OperatorLog() string {
	files, _ := filepath.Glob(filepath.Join(n.Dir, "var-lib/nomad/alloc/*/alloc/logs/netreap.std*.[0-9]*")) // The pattern is well formed.
	return readLogs(files...)
}
