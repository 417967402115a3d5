package catalog

import (
	"bytes"
	"encoding/json"

	"github.com/pmezard/go-difflib/difflib"

	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/printable"
)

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

// sorted orders the fields of JSON by name, so that order alone is no difference.
func sorted(value []byte) []byte {
	var tree any
	decoder := json.NewDecoder(bytes.NewReader(value))
	decoder.UseNumber()
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if !json.Valid(value) || decoder.Decode(&tree) != nil || encoder.Encode(tree) != nil {
		return value
	}
	return out.Bytes()
}

// Diff shows the edit as a unified diff, which is safe for a terminal.
func (e *Edit) Diff() (string, error) {
	lines := func(value []byte) []string { return printable.Lines(string(sorted(canonical(value)))) }
	diff := difflib.UnifiedDiff{FromFile: "/dev/null", ToFile: "/dev/null", Context: 3}
	if e.Verb != Created {
		diff.FromFile, diff.A = printable.Text("stored/"+e.Name), lines(e.old.Value)
	}
	if e.Verb != Deleted {
		diff.ToFile, diff.B = printable.Text("new/"+e.Name), lines(e.Value)
	}
	return difflib.GetUnifiedDiffString(diff)
}
