//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/lab"
)

// crowd is how many other policies an apply writes between those of a pair. It fills several transactions.
const crowd = 120

// command is the arguments of `netreap policy` on the hub.
func (c *cluster) command(args ...string) []string {
	return c.withStores(append([]string{"policy"}, args...)...)
}

// withStores adds the flags that name the stores.
func (c *cluster) withStores(args ...string) []string {
	args = slices.Concat(args, []string{"--kvstore=etcd", "--kvstore-opts=etcd.config=" + c.EtcdConfigFile()})
	if c.setup.policies == lab.Consul {
		args = append(args, "--policy-store=consul", "--policy-store-opts=consul.address="+lab.ConsulAddr)
	}
	return args
}

// netreapPolicy runs a command again until it succeeds.
func (i injection) netreapPolicy(ctx context.Context, args ...string) error {
	return i.insist(ctx, func() error {
		_, err := i.Hub.Netreap(ctx, i.command(args...)...)
		return err
	})
}

// applySpanning makes each pair of spanning policies swap their rules, by one `netreap policy apply`.
// It calls before first, if there is one, with the command's arguments.
func (i injection) applySpanning(ctx context.Context, before func(args []string) error) error {
	p := i.policies
	p.mu.Lock()
	p.applying, p.side = true, 1-p.side
	files := p.spanning()
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.applying = false
	}()

	removal := []string{"delete", "--ignore-not-found"}
	for n := range uint16(crowd) {
		name := fmt.Sprint(spanning, "m-", n)
		files[name], removal = allow(job("web"), job("friend"), firstCrowd+n), append(removal, name)
	}
	dir := filepath.Join(i.Dir, "apply")
	err := os.MkdirAll(filepath.Join(dir, spanning), 0o755)
	for name, rules := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name+".json"), []byte(rules), 0o600))
	}
	args := []string{"apply", dir}
	if err == nil && before != nil {
		err = before(args)
	}
	if err == nil {
		err = i.netreapPolicy(ctx, args...)
	}
	if err != nil {
		return err
	}
	pause.For(ctx, time.Second)
	return i.netreapPolicy(ctx, removal...)
}

// killApply kills an apply after its first transaction, wants another policy to arrive meanwhile, and runs the apply again.
func (i injection) killApply(ctx context.Context) error {
	return i.applySpanning(ctx, func(args []string) error {
		apply, err := i.Hub.SpawnNetreap("apply", i.command(args...)...)
		if err != nil {
			return err
		}
		for apply.Running() {
			if written, _ := i.policies.store.list(ctx, prefix+spanning+"m-0"); len(written) > 0 {
				break
			}
			time.Sleep(time.Millisecond)
		}
		if err := apply.Kill(); err != nil {
			return err
		}
		pause.For(ctx, i.length)

		unrelated := store.Op{Key: prefix + spanning + "unrelated", Value: []byte(allow(job("web"), job("friend"), unrelatedPort))}
		if err := i.insist(ctx, func() error { return i.policies.store.commit(ctx, unrelated) }); err != nil {
			return err
		}
		arrived := []probe{{i.friend, i.webs[0], unrelatedPort, true}, {i.friend, i.webs[1], unrelatedPort, true}}
		if err := i.insist(ctx, func() error { return checkAll(arrived) }); err != nil {
			i.result.breach(converges, "beside an unfinished change: %v", err)
		}
		return nil
	})
}
