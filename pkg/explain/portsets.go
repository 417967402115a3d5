package explain

// portsID is an index into portSets.all.
type portsID = int32

// The sets that every portSets starts with.
const (
	noPorts portsID = iota
	everyPort
)

// portSets numbers the distinct sets of ports, and remembers what comes of combining two.
type portSets struct {
	all    []Ports
	byText map[string]portsID
	known  map[combination]portsID
	// last is the latest combination. It saves a look-up in known, since neighbouring cells mostly need the same one.
	last       combination
	lastResult portsID
}

type combination struct {
	how  operation
	a, b portsID
}

type operation int32

const (
	union operation = iota
	intersection
	difference
)

func newPortSets() portSets {
	p := portSets{byText: map[string]portsID{}, known: map[combination]portsID{}}
	p.intern(nil)
	p.intern(AllPorts())
	return p
}

func (p *portSets) intern(ports Ports) portsID {
	text := ports.String()
	id, known := p.byText[text]
	if !known {
		id = portsID(len(p.all))
		p.byText[text], p.all = id, append(p.all, ports)
	}
	return id
}

func (p *portSets) combine(how operation, a, b portsID) portsID {
	if asked := (combination{how, a, b}); asked != p.last {
		p.last, p.lastResult = asked, p.compute(asked)
	}
	return p.lastResult
}

func (p *portSets) compute(c combination) portsID {
	id, known := p.known[c]
	if known {
		return id
	}
	switch a, b := p.all[c.a], p.all[c.b]; c.how {
	case union:
		id = p.intern(a.With(b))
	case intersection:
		id = p.intern(a.Within(b))
	case difference:
		id = p.intern(a.Without(b))
	}
	p.known[c] = id
	return id
}
