package ledger

import (
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/store"
)

func FuzzAnIDLeadsBackToItsKey(f *testing.F) {
	for _, name := range []string{"shop/db", "key:a", "nomad:a/b", "store:%41", "\xff"} {
		f.Add(name)
	}
	source := PrefixSource("p")
	f.Fuzz(func(t *testing.T, name string) {
		if id, isPolicy := source.Identify(store.Entry{Key: "p/" + name, Value: []byte("[]")}); isPolicy {
			require.True(t, utf8.ValidString(id))
			require.Equal(t, ID{Name: name}, ParseID(id))
			_, key := Origin(id, []Source{source})
			require.Equal(t, "p/"+name, key)
		}
	})
}
