package explain

import (
	"encoding/json"
	"slices"

	"github.com/cilium/cilium/pkg/identity"
	"github.com/cilium/cilium/pkg/labels"
	"github.com/cilium/cilium/pkg/policy/types"
)

// Survey finds the access between every two of some peers. It takes policies one at a time, and
// keeps only which of those peers and which ports each entry is about. It is not safe for concurrent use.
type Survey struct {
	members []member
	index   labelIndex
	// sets holds each distinct list of members that some selector picks. The first is empty.
	sets      [][]int32
	setsByKey map[string]setID
	// tried remembers the selectors that took long to try.
	tried   map[selection]setID
	effects []effect
	ports   portSets
	// portsByRules has the ports of each distinct toPorts and icmps.
	portsByRules map[string]portsID
}

// setID is an index into Survey.sets.
type setID int32

// selection is a selector in one of its two uses.
type selection struct {
	key     string
	ofPeers bool
}

// effect is what one entry does to the members.
type effect struct {
	subjects                   setID
	peers                      []setID
	ports                      portsID
	ingress, deny, defaultDeny bool
	// authenticated is the whole entry, if it has a mode of authentication.
	authenticated *types.PolicyEntry
}

// NewSurvey starts with no policies.
func NewSurvey(peers []Peer) (*Survey, error) {
	s := &Survey{
		members: make([]member, len(peers)), sets: [][]int32{nil}, setsByKey: map[string]setID{"": 0},
		tried: map[selection]setID{}, ports: newPortSets(), portsByRules: map[string]portsID{},
	}
	sets := make([]labels.LabelArray, len(peers))
	for i, peer := range peers {
		var err error
		if s.members[i], err = newMember(peer); err != nil {
			return nil, err
		}
		sets[i] = s.members[i].identity.LabelArray
	}
	s.index = newLabelIndex(sets)
	return s, nil
}

// AddLoaded takes the policies in an engine. Loading takes most of the time, so one engine may serve several surveys.
func (s *Survey) AddLoaded(e *Engine) error { return s.add(e.entries) }

func (s *Survey) add(entries types.PolicyEntries) (err error) {
	for _, entry := range entries {
		e := effect{subjects: s.pick(entry.Subject, false), ingress: entry.Ingress, deny: entry.IsDeny(), defaultDeny: entry.DefaultDeny}
		if entry.Node || e.subjects == 0 {
			continue
		}
		if e.ports, err = s.portsOf(entry); err != nil {
			return err
		}
		selectors := entry.L3
		if selectors != nil && len(selectors) == 0 && len(entry.L4) > 0 {
			selectors = types.WildcardSelectors
		}
		for _, selector := range selectors {
			if set := s.pick(selector, true); set != 0 {
				e.peers = append(e.peers, set)
			}
		}
		slices.Sort(e.peers)
		if e.peers = slices.Compact(e.peers); entry.Authentication != nil {
			e.authenticated = entry
		}
		s.effects = append(s.effects, e)
	}
	return nil
}

// pick finds the members that a selector applies to, as the subjects of a rule or as its peers.
func (s *Survey) pick(selector types.Selector, ofPeers bool) setID {
	// Remembering a selector that has few candidates would cost more than trying it again.
	const few = 16
	asked := selection{selector.Key(), ofPeers}
	if set, known := s.tried[asked]; known {
		return set
	}
	candidates, reserved := s.index.candidates(selector), reservedIdentities()
	if ofPeers && (selector.Matches(reserved[identity.ReservedIdentityAggregateCluster]) || selector.Matches(reserved[identity.ReservedIdentityAggregateWorld])) {
		candidates = s.index.all
	}
	var picked []int32
	for _, i := range candidates {
		if m := s.members[i]; ofPeers && m.isPeerOf(selector) || !ofPeers && m.governed && selector.Matches(m.identity.LabelArray) {
			picked = append(picked, i)
		}
	}
	set := s.intern(picked)
	if len(candidates) > few {
		s.tried[asked] = set
	}
	return set
}

// portsOf asks Cilium what an allow of everyone on the entry's ports would open.
func (s *Survey) portsOf(entry *types.PolicyEntry) (portsID, error) {
	key, err := json.Marshal(entry.L4)
	if id, known := s.portsByRules[string(key)]; known || err != nil {
		return id, err
	}
	anyone := member{identity: identity.NewIdentity(workloadID, labels.Labels{}), governed: true}
	allow := &types.PolicyEntry{
		Tier: types.Normal, Subject: types.WildcardSelector, Ingress: true, DefaultDeny: true, Verdict: types.Allow, L3: types.WildcardSelectors, L4: entry.L4,
	}
	allowing, err := policyMap(types.PolicyEntries{allow}, anyone, anyone)
	if err != nil {
		return noPorts, err
	}
	id := s.ports.intern(end{allowing, types.IngressKey().WithIdentity(workloadID)}.open())
	s.portsByRules[string(key)] = id
	return id, nil
}
