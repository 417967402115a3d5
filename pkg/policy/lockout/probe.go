package lockout

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// probeTimeout lets TCP send its first packet a second time.
const probeTimeout = 1500 * time.Millisecond

// Silent names the needs that get no answer. It opens new connections, since
// the host firewall may take the packets of an old one for replies, and let them pass.
func Silent(ctx context.Context, needs []Need) (silent []string) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	found := make([]bool, len(needs))
	var all sync.WaitGroup
	for i, need := range needs {
		all.Go(func() {
			if need.Lookup != "" {
				found[i] = resolverIsSilent(ctx, need.Lookup)
			} else {
				found[i] = serversAreSilent(ctx, need.Ways)
			}
		})
	}
	all.Wait()
	for i, need := range needs {
		if found[i] {
			silent = append(silent, need.Name)
		}
	}
	return silent
}

// serversAreSilent says whether no server accepts a connection, and some server does not even refuse
// it. A refusal shows that the server is down, and that nothing drops the packets.
func serversAreSilent(ctx context.Context, ways []Way) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var open, silent atomic.Bool
	var all sync.WaitGroup
	for _, way := range ways {
		if way.Ingress || !way.Addr.IsValid() {
			continue
		}
		all.Go(func() {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(way.Addr, way.Port).String())
			if err == nil {
				open.Store(true)
				cancel()
				_ = conn.Close()
			} else if !errors.Is(err, syscall.ECONNREFUSED) {
				silent.Store(true)
			}
		})
	}
	all.Wait()
	return silent.Load() && !open.Load()
}

// resolverIsSilent asks for a name that no cache can have. "No such name" is an answer.
func resolverIsSilent(ctx context.Context, name string) bool {
	fresh := "netreap-" + strings.ToLower(rand.Text()) + "." + strings.TrimSuffix(name, ".") + "."
	_, err := (&net.Resolver{PreferGo: true}).LookupNetIP(ctx, "ip4", fresh)
	failure, failed := errors.AsType[*net.DNSError](err)
	return failed && !failure.IsNotFound
}
