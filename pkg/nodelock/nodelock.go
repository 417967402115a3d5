// Package nodelock lets only one operator own a node.
//
// The lock is a flock on the directory of the agent's socket. Every operator of
// a node sees that directory, whatever its settings and also from a container,
// and need not be able to write there. The agent keeps it across its restarts,
// and the kernel frees the lock when its holder dies.
package nodelock

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/netreap/netreap/pkg/grant"
)

// ErrTaken is in the error of an operator that has to wait.
var ErrTaken = errors.New("another operator owns this node")

// courtesy is how long a waiting operator stands back when the owner may still
// be at work although the lock is free.
const courtesy = 2 * time.Second

// Lock is one operator's claim to a node. It is not safe for concurrent use.
type Lock struct {
	agentSocket string
	cniSockets  []string

	dir  *os.File
	held bool
	// refusal is why the node was last found taken, and stands until notBefore.
	refusal   error
	notBefore time.Time
}

// New takes nothing yet. cniSocket is this operator's own, or empty.
func New(agentSocket, cniSocket string) *Lock {
	return &Lock{agentSocket: agentSocket, cniSockets: cniSockets(agentSocket, cniSocket)}
}

// cniSockets lists where an operator from before the lock would be listening.
// The default CNI socket says nothing about an agent that is not at its default place.
func cniSockets(agentSocket, own string) (sockets []string) {
	if own != "" {
		sockets = append(sockets, own)
	}
	if own != grant.DefaultSocket && slices.Contains([]string{"/var/run/cilium", "/run/cilium"}, filepath.Dir(agentSocket)) {
		sockets = append(sockets, grant.DefaultSocket)
	}
	return sockets
}

// Take returns nil if this operator owns the node now, and never waits. The owner
// calls it again whenever the agent has been away, since the directory may be a new one.
func (l *Lock) Take(ctx context.Context) error {
	path := l.directory()
	dir, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("opening the agent's run directory, to lock it: %w", err)
	}
	replaced := l.dir != nil && !sameFile(l.dir, dir)
	if l.held && !replaced {
		return dir.Close()
	}
	wasOwner := l.held
	l.Release()
	l.dir = dir

	if !wasOwner {
		if socket, found := l.listener(ctx); found {
			// An operator closes its socket before the rest of its work has stopped.
			l.refusal = fmt.Errorf("%w: it listens on %s; stop one of the two", ErrTaken, socket)
			l.notBefore = time.Now().Add(courtesy)
		} else if replaced {
			// The owner of the old directory comes first.
			l.notBefore = time.Now().Add(courtesy)
		}
		if l.refusal != nil && time.Now().Before(l.notBefore) {
			return l.refusal
		}
	}
	switch err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); {
	case errors.Is(err, unix.EWOULDBLOCK):
		l.refusal = fmt.Errorf("%w: it holds the lock on %s, and `lslocks` names its process; stop one of the two", ErrTaken, path)
		return l.refusal
	case err != nil:
		return fmt.Errorf("locking %s, which must be on a file system that has flock: %w", path, err)
	}
	l.held = true
	return nil
}

// Held says whether this operator owned the node when it last looked. While
// the directory is missing, the owner stays the owner.
func (l *Lock) Held() bool { return l.held }

// Release gives the node up.
func (l *Lock) Release() {
	if l.dir != nil {
		_ = l.dir.Close() // Nothing was written.
	}
	l.dir, l.held = nil, false
}

// directory follows a link to the socket, also while the agent is away and the link leads nowhere.
func (l *Lock) directory() string {
	dir := filepath.Dir(l.agentSocket)
	target, err := os.Readlink(l.agentSocket)
	switch {
	case err != nil:
		return dir
	case filepath.IsAbs(target):
		return filepath.Dir(target)
	}
	return filepath.Join(dir, filepath.Dir(target))
}

func (l *Lock) listener(ctx context.Context) (socket string, found bool) {
	for _, socket := range l.cniSockets {
		conn, err := (&net.Dialer{}).DialContext(ctx, "unix", socket)
		if err == nil {
			_ = conn.Close() // Nothing was written.
		}
		// EAGAIN is the full queue of a listener that is frozen.
		if err == nil || errors.Is(err, unix.EAGAIN) {
			return socket, true
		}
	}
	return "", false
}

func sameFile(a, b *os.File) bool {
	first, errFirst := a.Stat()
	second, errSecond := b.Stat()
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}
