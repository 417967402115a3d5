package record

import (
	"net/netip"
	"regexp"
	"strings"
	"sync"
)

// mostNamed bounds each of the two generations of Names.
const mostNamed = 8192

// selectable are the names that a policy's matchName takes.
var selectable = regexp.MustCompile(`^[-a-z0-9_]{1,63}(\.[-a-z0-9_]{1,63})*$`)

// PlainName spells a DNS name as records do. It is empty for one that no policy could name.
func PlainName(name string) string {
	const longest = 253
	if name = strings.ToLower(strings.TrimSuffix(name, ".")); len(name) > longest || !selectable.MatchString(name) {
		return ""
	}
	return name
}

// Names remembers what each workload has lately looked an address up as. It is safe for concurrent use.
type Names struct {
	mu         sync.Mutex
	young, old map[[2]netip.Addr]string
}

// Note takes one address of an answer.
func (n *Names) Note(asker, address netip.Addr, name string) {
	if name = PlainName(name); name != "" {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.keep([2]netip.Addr{asker, address}, name)
	}
}

func (n *Names) keep(use [2]netip.Addr, name string) {
	if n.young == nil || len(n.young) >= mostNamed {
		n.young, n.old = map[[2]netip.Addr]string{}, n.young
	}
	n.young[use] = name
}

// Of is empty if the name is not known.
func (n *Names) Of(asker, address netip.Addr) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	use := [2]netip.Addr{asker, address}
	name := n.young[use]
	if name == "" {
		if name = n.old[use]; name != "" {
			n.keep(use, name)
		}
	}
	return name
}
