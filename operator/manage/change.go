package manage

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/store"
)

type verb string

const (
	created verb = "created"
	updated verb = "updated"
	deleted verb = "deleted"
)

// change is one write to a policy, conditional on old.
type change struct {
	Name string `json:"name"`
	Verb verb   `json:"change"`
	Diff string `json:"diff,omitempty"`

	old     store.Entry
	value   []byte
	written bool
}

// plan is the way from one set of policies to another.
type plan struct {
	// changes has additions before removals, so that a rename leaves no gap.
	changes   []*change
	unchanged []string
}

// newPlan deletes each policy that is current and not wanted.
func newPlan(current map[string]store.Entry, wanted map[string][]byte) plan {
	var p plan
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		old, exists := current[name]
		switch {
		case !exists:
			p.changes = append(p.changes, &change{Name: name, Verb: created, value: wanted[name]})
		case sameRules(old.Value, wanted[name]):
			p.unchanged = append(p.unchanged, name)
		default:
			p.changes = append(p.changes, &change{Name: name, Verb: updated, old: old, value: wanted[name]})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(current)) {
		if _, keep := wanted[name]; !keep {
			p.changes = append(p.changes, &change{Name: name, Verb: deleted, old: current[name]})
		}
	}
	return p
}

// sameRules overlooks the layout of a stored JSON array.
func sameRules(stored, wanted []byte) bool {
	return bytes.Equal(stored, wanted) ||
		bytes.HasPrefix(stored, []byte("[")) && json.Valid(stored) && bytes.Equal(canonical(stored), wanted)
}

// canonical leaves a value that is not a valid policy as it is.
func canonical(value []byte) []byte {
	if parsed, err := policy.Parse(value); err == nil {
		return parsed.Rules.JSON()
	}
	return value
}

// indented lays out JSON, and leaves other text as it is.
func indented(value []byte) string {
	var out bytes.Buffer
	if json.Indent(&out, value, "", "  ") != nil {
		return string(value)
	}
	return out.String()
}

// printable splits text into lines that are safe for a terminal, each with its newline.
func printable(text string) []string {
	var lines []string
	for line := range strings.Lines(text) {
		lines = append(lines, cli.Text(strings.TrimRight(line, "\r\n"))+"\n")
	}
	return lines
}

// sorted orders the fields of JSON by name, so that order alone is no difference.
func sorted(value []byte) []byte {
	var tree any
	decoder := json.NewDecoder(bytes.NewReader(value))
	decoder.UseNumber()
	var out bytes.Buffer
	if !json.Valid(value) || decoder.Decode(&tree) != nil || cli.PrintJSON(&out, tree) != nil {
		return value
	}
	return out.Bytes()
}

func (c *change) diff() (string, error) {
	lines := func(value []byte) []string { return printable(string(sorted(canonical(value)))) }
	diff := difflib.UnifiedDiff{FromFile: "/dev/null", ToFile: "/dev/null", Context: 3}
	if c.Verb != created {
		diff.FromFile, diff.A = cli.Text("stored/"+c.Name), lines(c.old.Value)
	}
	if c.Verb != deleted {
		diff.ToFile, diff.B = cli.Text("new/"+c.Name), lines(c.value)
	}
	return difflib.GetUnifiedDiffString(diff)
}
