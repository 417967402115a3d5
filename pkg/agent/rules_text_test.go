package agent

import (
	"encoding/json"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRulesTextIsWhatJSONDecodes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	parts := []string{`"`, `\`, `\"`, "\n  ", "é", "😀", "<", "a", strings.Repeat("long", 2000)}
	for range 200 {
		var text strings.Builder
		for range random.IntN(200) {
			text.WriteString(parts[random.IntN(len(parts))])
		}
		quoted, err := json.Marshal(text.String())
		require.NoError(t, err)
		got, err := io.ReadAll(rulesText(strings.NewReader(`{"policy":` + string(quoted) + `,"revision":3}`)))
		require.NoError(t, err)
		require.Equal(t, text.String(), string(got))
	}
}

func TestABrokenAnswerIsNeverNoRules(t *testing.T) {
	for _, answer := range []string{``, `{"policy":"`, `{"policy":"[]`, `{"policy":"[\"`, `{"policy":"\x"}`, `{"revision":3,"policy":"[]"}`, `<html>`} {
		_, err := io.ReadAll(rulesText(strings.NewReader(answer)))
		require.Error(t, err, answer)
	}
	got, err := io.ReadAll(rulesText(strings.NewReader(`{"revision":3}`)))
	require.NoError(t, err)
	require.Empty(t, got)
}
