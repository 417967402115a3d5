// Package releases holds what the code of each supported Cilium release says about
// labels and rules, so that tests can hold netreap to something other than itself.
//
// Building six releases takes minutes, so their answers are recorded. After adding a
// release or a rule to ./record, run `go generate ./test/releases`.
package releases

import (
	_ "embed"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

//go:generate go run ./record recorded.json

//go:embed recorded.json
var recorded []byte

// Record is the answers of all releases.
type Record struct {
	Releases []Release
	Rules    []Rule
}

// Release is one patch release of Cilium 1.Minor.
type Release struct {
	Minor   int
	Version string
	// Reserved are the names of its reserved identities.
	Reserved []string
}

// Rule is a rule, and each release's verdict on it, by minor version.
type Rule struct {
	JSON     json.RawMessage
	Verdicts map[int]Verdict
}

// Verdict says whether a release enforces a rule as it is written.
type Verdict struct {
	// Refusal is why it does not, even with every flag on.
	Refusal string `json:",omitempty"`
	// Flags are those without which it does not.
	Flags []string `json:",omitempty"`
}

// Recorded returns the answers.
func Recorded(tb testing.TB) (record Record) {
	tb.Helper()
	require.NoError(tb, json.Unmarshal(recorded, &record))
	return record
}
