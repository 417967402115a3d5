//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// Netns is the path of a network namespace: a host's or an allocation's.
type Netns string

// ErrDropped is the result of a probe that nothing answered.
var ErrDropped = errors.New("dropped")

// ProbeTimeout is how long a probe waits. It is shorter than TCP's first
// retransmission, so a probe is the fate of one SYN.
const ProbeTimeout = 400 * time.Millisecond

// Do runs f in the namespace. Sockets that f opens stay there; goroutines that
// it starts do not.
func (ns Netns) Do(f func() error) error { return onThreadIn(string(ns), unix.CLONE_NEWNET, f) }

// DialContext connects from the namespace to a literal address.
func (ns Netns) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = ns.Do(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Probe opens one TCP connection from the namespace. It returns nil if that
// worked, ErrDropped if nothing answered, and otherwise what went wrong.
// The kernel keeps the time, so a busy machine does not change the result.
func (ns Netns) Probe(to netip.AddrPort) error {
	return ns.Do(func() (err error) {
		family, peer := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())})
		if to.Addr().Is4() {
			family, peer = unix.AF_INET, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
		}
		fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, unix.Close(fd)) }()
		// Closing with a reset leaves no port waiting.
		if err := unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}); err != nil {
			return err
		}
		err = unix.Connect(fd, peer)
		if !errors.Is(err, unix.EINPROGRESS) {
			return err
		}
		for {
			ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, int(ProbeTimeout.Milliseconds()))
			switch {
			case errors.Is(err, unix.EINTR):
				continue
			case err != nil:
				return err
			case ready == 0:
				return ErrDropped
			}
			errno, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR)
			if errno != 0 {
				return unix.Errno(errno)
			}
			return err
		}
	})
}

// onThreadIn runs f on a thread that has joined a namespace, and then leaves it.
func onThreadIn(path string, kind int, f func() error) error {
	own := "/proc/thread-self/ns/net"
	if kind == unix.CLONE_NEWPID {
		own = "/proc/thread-self/ns/pid"
	}
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		result <- func() (err error) {
			home, err := os.Open(own)
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, home.Close()) }()
			target, err := os.Open(path)
			if err != nil {
				return err
			}
			if err := errors.Join(unix.Setns(int(target.Fd()), kind), target.Close()); err != nil {
				return fmt.Errorf("entering %s: %w", path, err)
			}
			err = f()
			// A thread that cannot return stays locked, and ends with the goroutine.
			if unix.Setns(int(home.Fd()), kind) == nil {
				runtime.UnlockOSThread()
			}
			return err
		}()
	}()
	return <-result
}
