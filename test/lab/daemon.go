//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// Daemon is a program on a host that can be stopped and started again.
type Daemon struct {
	Name string
	// Args is the command line of the next start.
	Args []string

	host  *Host
	env   func() []string
	ready func(context.Context) error
	// cgroup, if set, is the directory of the cgroup that it starts in.
	cgroup string
	// forward, if set, gets each signal for the program that the process stands for, and says whether that has ended.
	forward func(syscall.Signal) (ended bool, err error)
	run     atomic.Pointer[run]
}

// run is one life of a daemon. err is set before done is closed.
type run struct {
	process *os.Process
	done    chan struct{}
	err     error
}

func (h *Host) daemon(name string, ready func(context.Context) error, argv ...string) *Daemon {
	return &Daemon{Name: name, Args: argv, host: h, env: h.baseEnv, ready: ready}
}

func (d *Daemon) String() string { return d.Name + " on " + d.host.Name }

func (d *Daemon) logFile() string { return filepath.Join(d.host.Dir, d.Name+".log") }

// Launch starts the daemon and does not wait for it.
func (d *Daemon) Launch() error {
	if d.Running() {
		return fmt.Errorf("%s already runs", d)
	}
	log, err := os.OpenFile(d.logFile(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	cmd := d.host.command(context.Background(), d.env(), d.Args)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Setsid: true}
	if d.cgroup != "" {
		cgroup, err := os.Open(d.cgroup)
		if err != nil {
			return errors.Join(err, log.Close())
		}
		defer func() { _ = cgroup.Close() }()
		cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(cgroup.Fd())
	}
	if err := errors.Join(d.host.start(cmd), log.Close()); err != nil {
		return fmt.Errorf("starting %s: %w", d, err)
	}
	r := &run{process: cmd.Process, done: make(chan struct{})}
	go func() { r.err = cmd.Wait(); close(r.done) }()
	d.run.Store(r)
	return nil
}

// Ready waits until the daemon serves. It fails at once if the daemon exits.
func (d *Daemon) Ready(ctx context.Context) error {
	err := Await(ctx, d.String(), func() error {
		if !d.Running() {
			return errExited
		}
		if d.ready == nil {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		return d.ready(ctx)
	})
	if err != nil {
		return fmt.Errorf("%w\n%s", err, tail(d.Log(), 15))
	}
	return nil
}

// Start is Launch, then Ready.
func (d *Daemon) Start(ctx context.Context) error {
	if err := d.Launch(); err != nil {
		return err
	}
	return d.Ready(ctx)
}

// Restart is Stop, then Start.
func (d *Daemon) Restart(ctx context.Context) error {
	if err := d.Stop(); err != nil {
		return err
	}
	return d.Start(ctx)
}

// Stop sends SIGTERM and waits for the end.
func (d *Daemon) Stop() error { return d.end(syscall.SIGTERM) }

// Kill sends SIGKILL and waits for the end.
func (d *Daemon) Kill() error { return d.end(syscall.SIGKILL) }

// Pause freezes the daemon with SIGSTOP.
func (d *Daemon) Pause() error { return d.Signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (d *Daemon) Resume() error { return d.Signal(syscall.SIGCONT) }

// Signal signals the running daemon.
func (d *Daemon) Signal(sig syscall.Signal) error {
	if !d.Running() {
		return fmt.Errorf("signalling %s: %w", d, os.ErrProcessDone)
	}
	if d.forward != nil {
		if ended, err := d.forward(sig); !ended || err != nil {
			return err
		}
	}
	return d.run.Load().process.Signal(sig)
}

func (d *Daemon) end(sig syscall.Signal) error {
	if err := d.Signal(sig); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return Await(context.Background(), "the end of "+d.String(), func() error {
		if d.Running() {
			return fmt.Errorf("it outlived the signal %q", sig)
		}
		return nil
	})
}

// Wait waits for a launched daemon to end, and returns what exec.Cmd.Wait does.
func (d *Daemon) Wait(ctx context.Context) error {
	r := d.run.Load()
	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Running says whether the daemon's process exists.
func (d *Daemon) Running() bool {
	r := d.run.Load()
	if r == nil {
		return false
	}
	select {
	case <-r.done:
		return false
	default:
		return true
	}
}

// Pid is the ID of the last launched process, as this process sees it.
func (d *Daemon) Pid() int { return d.run.Load().process.Pid }

// Log is the output of all the daemon's runs, or why it cannot be read.
func (d *Daemon) Log() string { return readLogs(d.logFile()) }

func readLogs(files ...string) string {
	var all strings.Builder
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			text = []byte(err.Error())
		}
		all.Write(text)
	}
	return all.String()
}

func tail(text string, lines int) string {
	all := strings.SplitAfter(text, "\n")
	return strings.Join(all[max(0, len(all)-lines-1):], "")
}
