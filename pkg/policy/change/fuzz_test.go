package change

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzJournal(f *testing.F) {
	f.Add([]byte(`{"open": [{"id": "a", "writes": "AAAAAgAAAAEAAAABAAAAAA=="}, {"id": "b", "unlisted": true}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		journal := Decode(data)
		for _, c := range journal.Open {
			for _, w := range c.Writes {
				_, found := journal.Find(w)
				require.True(t, found)
			}
			text, err := c.Writes.MarshalText()
			require.NoError(t, err)
			var again Writes
			require.NoError(t, again.UnmarshalText(text))
			require.Equal(t, c.Writes, again)
		}
	})
}
