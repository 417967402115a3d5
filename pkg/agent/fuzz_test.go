package agent

import (
	"encoding/json"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzRulesTextAgreesWithJSON(f *testing.F) {
	f.Add(`[{\"a\": \"\u00e9\\\"\ud83d\ude00\n\"}]`)
	f.Fuzz(func(t *testing.T, quoted string) {
		got, err := io.ReadAll(rulesText(strings.NewReader(`{"policy": "` + quoted + `", "revision": 1}`)))
		var want string
		if json.Unmarshal([]byte(`"`+quoted+`"`), &want) == nil && !strings.HasSuffix(strings.TrimSpace(quoted), `"`) {
			require.NoError(t, err)
			require.Equal(t, want, string(got))
		}
	})
}
