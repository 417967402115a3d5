package policydir

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/netreap/netreap/pkg/internal/parallel"
	"github.com/netreap/netreap/pkg/policy"
)

// text is the lines of some policies: their records, and their rules for the manifest.
type text struct{ records, rules []byte }

func (t text) append(more text) text {
	return text{append(t.records, more.records...), append(t.rules, more.rules...)}
}

// span is where one policy's lines are in a text.
type span struct{ recordFrom, recordTo, rulesFrom, rulesTo int }

func (t text) at(s span) text {
	return text{t.records[s.recordFrom:s.recordTo], t.rules[s.rulesFrom:s.rulesTo]}
}

// frame is room enough for a file's header, the start and end of its manifest, and its marker.
const frame = 512

// file wraps the text in a file's header, manifest and marker.
func (t text) file(index int, generation uint64) []byte {
	out := make([]byte, 0, len(t.records)+len(t.rules)+frame)
	out = fmt.Appendf(out, headerFormat, formatVersion, generation, sha256.Sum256(t.records))
	return manifest(append(out, t.records...), t.rules, index, generation)
}

// manifest appends the part of a file that the agent reads. It uses the spare room in rules, which may be tens of megabytes to copy.
func manifest(out, rules []byte, index int, generation uint64) []byte {
	return policy.AppendManifest(out, baseName(index), policy.Rules{markerRule(index, generation)}.AppendLines(rules))
}

// textOf undoes text.file, except that the marker stays at the end of the rules.
func textOf(file []byte) text {
	records, rest := bytes.IndexByte(file, '\n')+1, bytes.Index(file, []byte("\n{"))+1
	return text{file[records:rest], file[rest+bytes.IndexByte(file[rest:], '\n'):]}
}

// content is a file without its generation.
type content struct {
	text
	spans map[string]span // by policy ID
	// fresh finds the lines that were not copied from a checked file.
	fresh []span
}

// render makes the content for records. It copies the lines of those that one of checked has a span for.
func render(records []Record, agent policy.Agent, checked ...content) (content, error) {
	lines, errs, isFresh := make([]text, len(records)), make([]error, len(records)), make([]bool, len(records))
	var fresh []int
	for i, r := range records {
		from := slices.IndexFunc(checked, func(c content) bool { _, has := c.spans[r.ID]; return has })
		if isFresh[i] = from < 0; isFresh[i] {
			fresh = append(fresh, i)
		} else {
			lines[i] = checked[from].at(checked[from].spans[r.ID])
		}
	}
	parallel.Each(len(fresh), func(n int) { lines[fresh[n]], errs[fresh[n]] = linesOf(records[fresh[n]], agent) })

	c := content{spans: make(map[string]span, len(records))}
	var end span
	for i, r := range records {
		end = span{end.recordTo, end.recordTo + len(lines[i].records), end.rulesTo, end.rulesTo + len(lines[i].rules)}
		if c.spans[r.ID] = end; isFresh[i] {
			c.fresh = append(c.fresh, end)
		}
	}
	c.text = text{make([]byte, 0, end.recordTo), make([]byte, 0, end.rulesTo+frame)}
	for _, more := range lines {
		c.text = c.append(more)
	}
	return c, errors.Join(errs...)
}

func linesOf(r Record, agent policy.Agent) (text, error) {
	rules, err := policy.Enforceable(r.Rules, agent)
	if err != nil {
		return text{}, fmt.Errorf("policy %q: %w", r.ID, err)
	}
	return text{appendLine(nil, r), rules.ForDirectory().AppendLines(nil)}, nil
}

// checkFresh takes the fresh lines through the agent's parser, a few policies at a time, to use every core.
func (c content) checkFresh(index int, generation uint64, agent policy.Agent) error {
	const policiesAtOnce = 100
	errs := make([]error, len(c.fresh)/policiesAtOnce+1)
	parallel.Each(len(errs), func(i int) {
		var lines []byte
		for _, s := range c.fresh[i*policiesAtOnce : min((i+1)*policiesAtOnce, len(c.fresh))] {
			lines = append(lines, c.at(s).rules...)
		}
		if err := policy.CheckManifest(manifest(nil, lines, index, generation), agent); err != nil {
			errs[i] = fmt.Errorf("the agent would exit on it: %w", err)
		}
	})
	return cmp.Or(errs...)
}
