package policydir

import (
	"bytes"
	"fmt"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
)

// FuzzFile takes any text as a file, as a record's field, and as the agent's answer.
func FuzzFile(f *testing.F) {
	f.Add(append(fmt.Appendf(nil, headerFormat, formatVersion, 3, []byte{1}), appendLine(nil, Record{ID: "a", Rules: []byte("[]")})...))
	f.Add(fmt.Appendf(nil, `\"%s\": \"netreap-07-12\", \"key\": \"filename\", \"value\": \"other.yaml\"`, markerName))
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, records, err := parse(stepIndex, data); err != nil {
			require.Empty(t, records)
		}
		record := Record{ID: string(data), Source: "\n", Key: string(data), Revision: uint64(len(data)), Rules: data}
		line := appendLine(nil, record)
		require.Equal(t, 1, bytes.Count(line, []byte("\n")))
		again, err := parseRecord(string(line[1:]))
		require.NoError(t, err)
		require.True(t, record.Equal(again))

		whole, errWhole := ScanLoaded(bytes.NewReader(data))
		pieces, errPieces := ScanLoaded(iotest.HalfReader(bytes.NewReader(data)))
		require.Equal(t, errWhole, errPieces)
		require.Equal(t, whole, pieces)
	})
}
