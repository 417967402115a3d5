package policydir

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/netreap/netreap/pkg/internal/parallel"
	"github.com/netreap/netreap/pkg/policy"
)

// span is where one policy's rules are in a manifest, counted from its first rule.
type span struct{ from, to int }

// checkedRules are the lines of a manifest that have passed the agent's parser.
type checkedRules struct {
	lines []byte
	spans map[string]span // by policy ID
}

// manifest is the part of a file that the agent reads.
func manifest(rules []byte, index int, generation uint64) []byte {
	return policy.AppendManifest(nil, baseName(index), policy.Rules{markerRule(index, generation)}.AppendLines(rules))
}

// rulesOf returns the part of a file that begins at its manifest's first rule.
func rulesOf(file []byte) []byte {
	manifest := file[bytes.Index(file, []byte("\n{"))+1:]
	return manifest[bytes.IndexByte(manifest, '\n'):]
}

// content is a file without its generation. It is never joined in memory: the step file may hold every policy.
type content struct {
	records []Record
	// checksum is that of the records' lines.
	checksum []byte
	// rules has each record's lines of the manifest, and fresh the indexes of those that were not copied from a checked file.
	rules [][]byte
	fresh []int
	spans map[string]span // by policy ID
}

// render makes the content for records. It copies the rules of those that are in one of checked.
func render(records []Record, agent policy.Agent, checked ...checkedRules) (content, error) {
	c := content{records: records, rules: make([][]byte, len(records)), spans: make(map[string]span, len(records))}
	for i, r := range records {
		if from := slices.IndexFunc(checked, func(c checkedRules) bool { _, has := c.spans[r.ID]; return has }); from < 0 {
			c.fresh = append(c.fresh, i)
		} else {
			s := checked[from].spans[r.ID]
			c.rules[i] = checked[from].lines[s.from:s.to]
		}
	}
	errs := make([]error, len(c.fresh))
	parallel.Each(len(c.fresh), func(n int) { c.rules[c.fresh[n]], errs[n] = linesOf(records[c.fresh[n]], agent) })

	var last span
	for i, r := range records {
		last = span{last.to, last.to + len(c.rules[i])}
		c.spans[r.ID] = last
	}
	sum := sha256.New()
	c.writeRecords(sum)
	c.checksum = sum.Sum(nil)
	return c, errors.Join(errs...)
}

// writeRecords needs a writer that cannot fail, or that keeps its error.
func (c content) writeRecords(w io.Writer) {
	var line []byte
	for _, r := range c.records {
		line = appendLine(line[:0], r)
		_, _ = w.Write(line)
	}
}

// writeTo writes a file: the header, the records, and the manifest with its marker.
func (c content) writeTo(w io.Writer, index int, generation uint64) error {
	empty := manifest(nil, index, generation)
	rulesAt := bytes.IndexByte(empty, '\n')

	// The buffer keeps its first error for Flush.
	out := bufio.NewWriterSize(w, 64<<10)
	_, _ = fmt.Fprintf(out, headerFormat, formatVersion, generation, c.checksum)
	c.writeRecords(out)
	_, _ = out.Write(empty[:rulesAt])
	for _, lines := range c.rules {
		_, _ = out.Write(lines)
	}
	_, _ = out.Write(empty[rulesAt:])
	return out.Flush()
}

func linesOf(r Record, agent policy.Agent) ([]byte, error) {
	rules, err := policy.Enforceable(r.Rules, agent)
	if err != nil {
		return nil, fmt.Errorf("policy %q: %w", r.ID, err)
	}
	return rules.Named(r.ID, agent).ForDirectory().AppendLines(nil), nil
}

// checkFresh takes the fresh lines through the agent's parser, a few policies at a time, to use every core.
func (c content) checkFresh(index int, generation uint64, agent policy.Agent) error {
	const policiesAtOnce = 100
	errs := make([]error, len(c.fresh)/policiesAtOnce+1)
	parallel.Each(len(errs), func(i int) {
		var lines []byte
		for _, at := range c.fresh[i*policiesAtOnce : min((i+1)*policiesAtOnce, len(c.fresh))] {
			lines = append(lines, c.rules[at]...)
		}
		if err := policy.CheckManifest(manifest(lines, index, generation), agent); err != nil {
			errs[i] = fmt.Errorf("the agent would exit on it: %w", err)
		}
	})
	return cmp.Or(errs...)
}
