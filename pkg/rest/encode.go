package rest

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"

	"github.com/netreap/netreap/pkg/internal/parallel"
	"github.com/netreap/netreap/pkg/policy"
)

type digest [sha256.Size]byte

// wanted is a policy's untranslated rules, and once they are encoded, what became of them.
type wanted struct {
	rules   []byte
	encoded bool
	write   write
	err     error
}

// mostKeptEncoded is the most policies whose JSON is kept once the agent has it, to send it at once if the agent restarts.
// With more policies, that would cost too much memory.
const mostKeptEncoded = 10_000

// settle notes that the agent has the policy as it is wanted.
func (s *Sink) settle(id string) {
	delete(s.dirty, id)
	if w := s.want[id]; w != nil && len(s.want) > mostKeptEncoded {
		w.write.json = nil
	}
}

// needsEncoding says whether the policy's digest is not known, or the agent lacks it and its JSON was let go.
func (s *Sink) needsEncoding(id string) bool {
	w := s.want[id]
	return w != nil && (!w.encoded || w.write.json == nil && w.write.digest != digest{} && w.write.digest != s.have[id])
}

// write is a policy as the agent is to get it. It has no JSON when the agent is to hold no rules for it.
type write struct {
	id     string
	json   []byte
	digest digest
	// plain says that some rule has no label but the policy's name, and so serves as its own anchor.
	plain  bool
	ranges []netip.Prefix
}

// encodeAll encodes the changed policies, each once. mayBeHeld says that the agent has not been read yet, and probably
// has them already. If there are more than mostKeptEncoded, only the digests of the new ones are then kept.
func (s *Sink) encodeAll(mayBeHeld bool) {
	var ids []string
	for id := range s.dirty {
		if s.needsEncoding(id) {
			ids = append(ids, id)
		}
	}
	parallel.Each(len(ids), func(i int) {
		w := s.want[ids[i]]
		w.write, w.err = encode(ids[i], w.rules, s.features)
		if mayBeHeld && !w.encoded && len(s.want) > mostKeptEncoded {
			w.write.json = nil
		}
		w.encoded = true
	})
}

func encode(id string, stored []byte, agent policy.Agent) (write, error) {
	rules, err := policy.Enforceable(stored, agent)
	if err != nil {
		return write{}, fmt.Errorf("policy %q: %w", id, err)
	}
	if rules = rules.ForREST(id); len(rules) == 0 {
		return write{id: id}, nil
	}
	encoded := rules.JSON()
	plain := slices.ContainsFunc(rules, func(r policy.Rule) bool { return len(r.Labels) == 1 })
	return write{id, encoded, sha256.Sum256(encoded), plain, rangesOf(rules)}, nil
}

// join makes one JSON array of the writes' arrays.
func join(writes []write) []byte {
	size := 1
	for _, w := range writes {
		size += len(w.json) - 1
	}
	all := append(make([]byte, 0, size), '[')
	for _, w := range writes {
		all = append(append(all, w.json[1:len(w.json)-1]...), ',')
	}
	all[len(all)-1] = ']'
	return all
}
