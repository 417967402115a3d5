//go:build bench

package bench

import (
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netreap/netreap/test/lab"
)

// probeEvery is the resolution of every time to enforcement.
const probeEvery = 500 * time.Microsecond

func listenUDP(t *testing.T, ns lab.Netns, port uint16) (conn *net.UDPConn) {
	t.Helper()
	require.NoError(t, ns.Do(func() (err error) {
		conn, err = net.ListenUDP("udp4", &net.UDPAddr{Port: int(port)})
		return err
	}))
	return conn
}

// probe sends datagrams from the hub to a port of the target, and notes when they get through.
type probe struct {
	passed chan struct{}
	stop   func()
	// first and last may be read after stop.
	first, last time.Time
}

func (r *rig) probe(t *testing.T, port uint16) *probe {
	t.Helper()
	from, to := listenUDP(t, r.Hub.Netns(), 0), listenUDP(t, r.target.Netns(), port)
	p := &probe{passed: make(chan struct{})}
	var receiver sync.WaitGroup
	go send(from, r.target.Port(port))
	receiver.Go(func() {
		for buffer := make([]byte, 1); ; {
			if _, err := to.Read(buffer); err != nil {
				return
			}
			if p.last = time.Now(); p.first.IsZero() {
				p.first = p.last
				close(p.passed)
			}
		}
	})
	p.stop = func() {
		_, _ = from.Close(), to.Close()
		receiver.Wait()
	}
	return p
}

// send runs until the socket is closed. Go's own timers are too coarse for it.
func send(from *net.UDPConn, to netip.AddrPort) {
	for pause := unix.NsecToTimespec(probeEvery.Nanoseconds()); ; _ = unix.Nanosleep(&pause, nil) {
		if _, err := from.WriteToUDPAddrPort([]byte{0}, to); err != nil {
			return
		}
	}
}

// await returns when the first datagram got through.
func (p *probe) await(t *testing.T) time.Time {
	t.Helper()
	defer p.stop()
	select {
	case <-p.passed:
	case <-time.After(lab.Patience):
		require.FailNow(t, "no datagram got through")
	}
	return p.first
}

// isOpen probes a port for a moment.
func (r *rig) isOpen(t *testing.T, port uint16) bool {
	t.Helper()
	p := r.probe(t, port)
	time.Sleep(10 * time.Millisecond)
	p.stop()
	return !p.first.IsZero()
}

// timeToOpen is the time from the start of act until all ports are open. They must be closed before.
func (r *rig) timeToOpen(t *testing.T, ports []uint16, act func()) time.Duration {
	t.Helper()
	require.False(t, r.isOpen(t, ports[0]), "port %d is open before its policy exists", ports[0])
	first := r.probe(t, ports[0])
	start := time.Now()
	act()
	end := first.await(t)
	for _, port := range ports[1:] {
		end = r.probe(t, port).await(t)
	}
	return end.Sub(start)
}
