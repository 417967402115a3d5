// Package lockout keeps host rules from cutting a node off from its own repair:
// its kvstore, its policy store and Nomad. Admit refuses a cut that it can foresee,
// and a Guard tries each change with fresh connections, and undoes one that cuts.
package lockout

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/netreap/netreap/pkg/policy"
)

// Set has the host rules of each policy that has some, by its ID, as Rules.JSON writes them.
type Set map[string]json.RawMessage

// Put replaces the policy's host rules in the set by those in stored, which comes from Rules.JSON or is nil.
func (s Set) Put(id string, stored []byte) { s.put(id, hostRulesOf(stored)) }

func hostRulesOf(stored []byte) (host policy.Rules) {
	if policy.MayHaveHostRules(stored) {
		host, _ = decode(stored).SplitHost()
	}
	return host
}

func (s Set) put(id string, host policy.Rules) {
	if delete(s, id); len(host) > 0 {
		s[id] = host.JSON()
	}
}

// Into returns the record with the set's host rules in place of its own. A record
// with no Rules stands for a deleted policy, and stays so unless the set has some for it.
func (s Set) Into(record policy.Record) policy.Record {
	own, workloads := decode(record.Rules).SplitHost()
	if host := decode(s[record.ID]); !bytes.Equal(own.JSON(), host.JSON()) {
		record.Rules = append(workloads, host...).JSON()
	}
	return record
}

// Clone returns a copy, which is never nil.
func (s Set) Clone() Set {
	clone := Set{}
	maps.Copy(clone, s)
	return clone
}

// Differing lists the policies whose host rules differ between the sets, in order.
func (s Set) Differing(o Set) []string {
	ids := slices.AppendSeq(slices.Collect(maps.Keys(s)), maps.Keys(o))
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), func(id string) bool { return bytes.Equal(s[id], o[id]) })
}

func (s Set) equal(o Set) bool { return len(s.Differing(o)) == 0 }

func (s Set) fingerprint() string {
	sum := sha256.New()
	for _, id := range slices.Sorted(maps.Keys(s)) {
		fmt.Fprintf(sum, "%q%s", id, s[id])
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// withEgressOf returns the set's ingress entries, and the egress entries of another.
func (s Set) withEgressOf(o Set) Set {
	next := s.Clone()
	for _, id := range s.Differing(o) {
		ingress, own := byDirection(s[id])
		if _, theirs := byDirection(o[id]); len(own.Without(theirs))+len(theirs.Without(own)) > 0 {
			next.put(id, append(ingress, theirs...))
		}
	}
	return next
}

// governsEgress says whether the set can have a part in the connections that the node opens.
func (s Set) governsEgress() bool { return !s.withEgressOf(nil).equal(s) }

// AllowsEgress says whether some host rule among the policies has an entry under egress. Denies do not count.
func AllowsEgress(records []policy.Record) bool {
	return slices.ContainsFunc(records, func(record policy.Record) bool {
		return slices.ContainsFunc(hostRulesOf(record.Rules), func(rule policy.Rule) bool { return len(rule.Egress) > 0 })
	})
}

func byDirection(stored []byte) (ingress, egress policy.Rules) {
	for _, rule := range decode(stored) {
		in, out := rule, rule
		in.Egress, in.EgressDeny, out.Ingress, out.IngressDeny = nil, nil, nil, nil
		if len(in.Ingress)+len(in.IngressDeny) > 0 {
			ingress = append(ingress, in)
		}
		if len(out.Egress)+len(out.EgressDeny) > 0 {
			egress = append(egress, out)
		}
	}
	return ingress, egress
}

// decode takes only what Rules.JSON wrote, or nil.
func decode(stored []byte) policy.Rules {
	rules, _ := policy.Decode(stored)
	return rules
}
