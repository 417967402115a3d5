//go:build e2e

package e2e

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netreap/netreap/test/lab"
)

const datagramInterval = 3 * time.Millisecond

// route is datagrams to one port of a job, and the verdict that they must get.
type route struct {
	scenario, job string
	port          uint16
	pass          bool
}

func (f route) String() string {
	return fmt.Sprintf("%s: %s, port %d, must %s", f.scenario, f.job, f.port, map[bool]string{true: "pass", false: "be dropped"}[f.pass])
}

// datagram is one probe. It was sent during the apply of that number.
type datagram struct {
	route   route
	apply   int
	arrived bool
}

// datagrams sends numbered one-way probes, and counts them where they arrive.
// Nothing is timed, so a busy machine makes a probe late and never lost.
type datagrams struct {
	sender  *net.UDPConn
	targets map[string]lab.Alloc
	sockets []*net.UDPConn
	readers sync.WaitGroup

	mu    sync.Mutex
	sent  []datagram
	apply int
	// awaited counts the probes that must pass and have not arrived.
	awaited int
}

// listenUDP's socket can hold many seconds of probes while this process is not scheduled.
func listenUDP(t *testing.T, in lab.Netns, port uint16) (conn *net.UDPConn) {
	t.Helper()
	require.NoError(t, in.Do(func() (err error) {
		conn, err = net.ListenUDP("udp4", &net.UDPAddr{Port: int(port)})
		return err
	}))
	raw, err := conn.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 32<<20) }))
	require.NoError(t, err)
	return conn
}

// newDatagrams listens at the target of each route. Call hold next, which also closes the sockets.
func newDatagrams(t *testing.T, from lab.Netns, targets map[string]lab.Alloc, flows []route) *datagrams {
	d := &datagrams{sender: listenUDP(t, from, 0), targets: targets}
	listening := map[netip.AddrPort]bool{}
	for _, f := range flows {
		if address := targets[f.job].Port(f.port); !listening[address] {
			listening[address] = true
			conn := listenUDP(t, targets[f.job].Netns(), f.port)
			d.sockets = append(d.sockets, conn)
			d.readers.Go(func() { d.receive(t, conn) })
		}
	}
	return d
}

func (d *datagrams) receive(t *testing.T, conn *net.UDPConn) {
	for number := make([]byte, 8); ; {
		if _, err := conn.Read(number); err != nil {
			assert.ErrorIs(t, err, net.ErrClosed)
			return
		}
		d.mu.Lock()
		probe := &d.sent[binary.BigEndian.Uint64(number)]
		if probe.arrived = true; probe.route.pass {
			d.awaited--
		}
		d.mu.Unlock()
	}
}

// nextApply starts the count of another apply.
func (d *datagrams) nextApply() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.apply++
}

// send probes each route once.
func (d *datagrams) send(t *testing.T, flows []route) {
	for _, f := range flows {
		d.mu.Lock()
		number := binary.BigEndian.AppendUint64(nil, uint64(len(d.sent)))
		if d.sent = append(d.sent, datagram{route: f, apply: d.apply}); f.pass {
			d.awaited++
		}
		d.mu.Unlock()
		_, err := d.sender.WriteToUDPAddrPort(number, d.targets[f.job].Port(f.port))
		assert.NoError(t, err)
	}
}

// hold probes the flows every datagramInterval while change runs, and then fails the test for any wrong verdict.
func (d *datagrams) hold(t *testing.T, flows []route, change func()) {
	ctx, stop := context.WithCancel(t.Context())
	var sending sync.WaitGroup
	rounds, started := 0, time.Now()
	sending.Go(func() {
		for tick := time.Tick(datagramInterval); ctx.Err() == nil; <-tick {
			d.send(t, flows)
			rounds++
		}
	})
	defer func() {
		stop()
		sending.Wait()
		every := time.Since(started) / time.Duration(max(rounds, 1))
		wrong := d.judge(t)
		t.Logf("%d applies, %d probes, %d wrong verdicts; each of %d flows was probed every %v on average", d.apply, len(d.sent), wrong, len(flows), every.Round(10*time.Microsecond))
	}()
	change()
}

// judge closes the sockets, and reports each route that had a wrong verdict.
func (d *datagrams) judge(t *testing.T) (wrong int) {
	// Only a failing test waits this out.
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	_ = lab.Await(ctx, "the last probes", func() error {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.awaited > 0 {
			return lab.ErrDropped
		}
		return nil
	})
	// A probe that should have been dropped may still be in its socket.
	for _, conn := range d.sockets {
		assert.NoError(t, lab.Await(context.Background(), "an empty socket", func() error { return unread(conn) }))
	}
	for _, conn := range append(d.sockets, d.sender) {
		assert.NoError(t, conn.Close())
	}
	d.readers.Wait()

	applies := map[route][]int{}
	for _, probe := range d.sent {
		if probe.arrived != probe.route.pass {
			applies[probe.route] = append(applies[probe.route], probe.apply)
			wrong++
		}
	}
	for _, f := range slices.SortedFunc(maps.Keys(applies), func(a, b route) int { return strings.Compare(a.String(), b.String()) }) {
		probes := len(applies[f])
		t.Errorf("%v: %d wrong verdicts, in the applies %v", f, probes, slices.Compact(applies[f]))
	}
	return wrong
}

func unread(conn *net.UDPConn) (err error) {
	raw, errRaw := conn.SyscallConn()
	if errRaw != nil {
		return errRaw
	}
	var size int
	errRaw = raw.Control(func(fd uintptr) { size, err = unix.IoctlGetInt(int(fd), unix.SIOCINQ) })
	if size > 0 {
		return errors.New("it holds a datagram")
	}
	return errors.Join(errRaw, err)
}
