//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/test/lab"
)

func (i injection) end(d *lab.Daemon) error {
	if i.abrupt {
		return d.Kill()
	}
	return d.Stop()
}

func (i injection) restart(ctx context.Context, d *lab.Daemon) error {
	if err := i.end(d); err != nil {
		return err
	}
	return d.Start(ctx)
}

func (i injection) restartAgent(ctx context.Context) error {
	if i.setup.agent == lab.Cilium115 {
		i.expose(i.target, wholeNode)
	}
	if err := i.restart(ctx, i.target.Agent); err != nil {
		i.result.breach(agentLives, "it does not start again: %v", err)
	}
	return nil
}

func (i injection) rollNomadServers(ctx context.Context) error {
	for n, server := range i.nomadServers {
		own, err := nomad.NewClient(&nomad.Config{
			Address: fmt.Sprintf("http://%s", i.Hub.Port(nomadServerPort(n, lab.NomadPort))), HttpClient: i.HTTPClient(), SecretID: i.NomadToken,
		})
		if err := errors.Join(err, i.restart(ctx, server)); err != nil {
			return err
		}
		if err := i.insist(ctx, func() error { _, _, err := own.Nodes().List(nil); return err }); err != nil {
			return err
		}
	}
	return nil
}

func (i injection) operatorPid(ctx context.Context) (pid int, err error) {
	err = i.insist(ctx, func() error { pid, err = i.target.OperatorPid(); return err })
	return pid, err
}

func (i injection) killOperator(ctx context.Context) error {
	pid, err := i.operatorPid(ctx)
	if err != nil {
		return err
	}
	return syscall.Kill(pid, syscall.SIGKILL)
}

// killOperatorWriting fires as the operator creates a policy file's replacement.
func (i injection) killOperatorWriting(ctx context.Context) error {
	pid, err := i.operatorPid(ctx)
	if err != nil {
		return err
	}
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	defer func() { _ = watcher.Close() }()
	if err := watcher.Add(i.target.Path(lab.PolicyDir)); err != nil {
		return err
	}
	for late := time.After(lab.Patience); ; {
		select {
		case event := <-watcher.Events:
			if event.Has(fsnotify.Create) && strings.HasSuffix(event.Name, ".tmp") {
				return syscall.Kill(pid, syscall.SIGKILL)
			}
		case <-late:
			return errors.New("the operator writes no policy file")
		}
	}
}

// restartOnBadPolicy makes a new operator start with a policy's last good version on
// disk, no store to read, and then a store that holds a broken version.
func (i injection) restartOnBadPolicy(ctx context.Context) error {
	server := i.EtcdServer
	if i.setup.policies == lab.Consul {
		server = i.ConsulServer
	}
	setBad := func(bad bool) error {
		return i.insist(ctx, func() error { return i.policies.change(ctx, func() { i.policies.bad = bad }) })
	}
	if err := setBad(true); err != nil {
		return err
	}
	pause.For(ctx, i.delay)
	old, err := i.operatorPid(ctx)
	if err := errors.Join(err, server.Kill(), i.killOperator(ctx)); err != nil {
		return err
	}
	// Nomad may need its servers, which another fault may hold, to start the task again.
	err = i.insist(ctx, func() error {
		if pid, err := i.target.OperatorPid(); pid != old {
			return err
		}
		return errors.New("the killed operator is still there")
	})
	pause.For(ctx, i.length)
	refusals := func() int { return strings.Count(i.target.OperatorLog(), "Policy refused") }
	before := refusals()
	if err := errors.Join(err, server.Start(ctx)); err != nil {
		return err
	}
	err = i.insist(ctx, func() error {
		if refusals() == before {
			return errors.New("the new operator reports no bad policy")
		}
		return nil
	})
	if err != nil {
		i.result.breach(converges, "%v", err)
	}
	return setBad(false)
}
