package record

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// mostNamed bounds each of the two generations of Names.
const mostNamed = 8192

// mostOfOneAddress is how many names of one address count.
const mostOfOneAddress = 8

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
	mu sync.Mutex
	// Each list has the newest first, and is never changed.
	young, old map[[2]netip.Addr][]string
}

// Note takes one address of an answer.
func (n *Names) Note(asker, address netip.Addr, name string) {
	if name = PlainName(name); name != "" {
		n.mu.Lock()
		defer n.mu.Unlock()
		use := [2]netip.Addr{asker, address}
		n.keep(use, firstNames([]string{name}, n.young[use], n.old[use]))
	}
}

func (n *Names) keep(use [2]netip.Addr, names []string) {
	if n.young == nil || len(n.young) >= mostNamed {
		n.young, n.old = map[[2]netip.Addr][]string{}, n.young
	}
	n.young[use] = names
}

func firstNames(lists ...[]string) (names []string) {
	for _, name := range slices.Concat(lists...) {
		if name != "" && len(names) < mostOfOneAddress && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// Name gives a sighting of an outside address the names that are known here, before those that it has.
// A name server is reached by its address, whatever name that has too.
func (n *Names) Name(s *Sighting) {
	n.mu.Lock()
	defer n.mu.Unlock()
	use := [2]netip.Addr{s.Client.Addr(), s.Server.Addr()}
	known := n.young[use]
	if known == nil {
		if known = n.old[use]; known != nil {
			n.keep(use, known)
		}
	}
	names := firstNames(known, []string{s.Name}, s.Aliases)
	if s.Name, s.Aliases = "", nil; len(names) > 0 && s.Server.Port() != 53 {
		s.Name, s.Aliases = names[0], names[1:]
	}
}
