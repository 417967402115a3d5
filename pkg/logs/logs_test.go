package logs

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestUsersTextStaysOnItsLine(t *testing.T) {
	var out bytes.Buffer
	log, err := New(&out, "text", false)
	require.NoError(t, err)
	log.Debug("hidden")
	log.Info("shown \x1b[2J", "key", "a\nlevel=error \x1b[31m")
	require.Equal(t, 1, strings.Count(out.String(), "\n"))
	require.NotContains(t, out.String(), "\x1b")
}

func TestJSONKeepsFields(t *testing.T) {
	var out bytes.Buffer
	log, err := New(&out, "json", false)
	require.NoError(t, err)
	log.With("module", "m").WithGroup("g").Error("failed", "error", errors.New("cause"), "took", time.Second)
	var line map[string]string
	require.NoError(t, json.Unmarshal(out.Bytes(), &line))
	delete(line, "time")
	require.Equal(t, map[string]string{"level": "error", "msg": "failed", "module": "m", "g.error": "cause", "g.took": "1s"}, line)
}

func TestARepeatedErrorThinsOutAndIsCounted(t *testing.T) {
	var r repeats
	printed, accounted := 0, 0
	const seconds = 24 * 60 * 60
	for second := range int64(seconds) {
		if skipped, due := r.due("line", time.Unix(second, 0)); due {
			printed++
			accounted += 1 + skipped
		}
	}
	require.Equal(t, 32, printed)
	require.InDelta(t, seconds, accounted, longestPause.Seconds())
	_, due := r.due("other", time.Unix(seconds, 0))
	require.True(t, due)
}
