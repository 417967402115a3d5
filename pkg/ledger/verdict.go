package ledger

import (
	"strings"

	"github.com/netreap/netreap/pkg/internal/parallel"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/store"
)

// verdict is what one stored value is worth on one agent.
type verdict struct {
	// rules is nil when the value cannot be enforced at all.
	rules []byte
	// fault is why the value is not good. If rules is set too, it is what the older Netreap's lenient parser makes of the value.
	fault    string
	warnings []string
	// unsupported is the rules of a valid value that this agent cannot enforce.
	unsupported []byte
}

// Step is one update from the watch on a source.
type Step struct {
	Source string
	store.Update
	// verdicts, if set, are those of the entries on agent.
	verdicts []verdict
	agent    policy.Agent
}

// Judge parses every entry, which is the slow part of a step. It needs no Ledger, so it can run while one is set up.
func Judge(source Source, update store.Update, agent policy.Agent) Step {
	verdicts := make([]verdict, len(update.Entries))
	parallel.Each(len(verdicts), func(i int) { verdicts[i] = judge(source, update.Entries[i], agent) })
	return Step{Source: source.Name, Update: update, verdicts: verdicts, agent: agent}
}

func judge(source Source, entry store.Entry, agent policy.Agent) verdict {
	parsed, err := source.Read(entry)
	if err == nil {
		if err := parsed.Rules.Check(agent); err != nil {
			return verdict{fault: err.Error(), unsupported: parsed.Rules.JSON()}
		}
		return verdict{rules: parsed.Rules.JSON(), warnings: parsed.Warnings}
	}
	v := verdict{fault: strings.ReplaceAll(err.Error(), "\n", "; ")}
	if source.Legacy {
		if lenient, err := policy.ParseLegacy(entry.Value); err == nil && lenient.Rules.Check(agent) == nil {
			v.rules, v.warnings = lenient.Rules.JSON(), lenient.Warnings
		}
	}
	return v
}

// enforceable says whether this agent takes a last good version, which may have been checked for another.
func enforceable(rules []byte, agent policy.Agent) bool {
	decoded, err := policy.Decode(rules)
	return err == nil && decoded.Check(agent) == nil
}
