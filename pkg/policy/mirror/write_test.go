package mirror

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/store"
)

const cluster = keys.Cluster("prod")

func TestTransactions(t *testing.T) {
	small, large := Write{Name: "ns/small", Value: []byte("x")}, Write{Name: "ns/large", Value: make([]byte, 600)}
	gone, deleted := Write{Name: "ns/gone"}, Write{Name: "ns/deleted", Deleted: 7}
	for name, c := range map[string]struct {
		writes []Write
		// want has a letter for each op: put, delete or tombstone.
		want []string
	}{
		"nothing":                            {},
		"removals come last":                 {[]Write{gone, small}, []string{"pd"}},
		"by count":                           {[]Write{small, small, small, small}, []string{"ppp", "p"}},
		"by size":                            {[]Write{large, large, small}, []string{"p", "pp"}},
		"too large for any":                  {[]Write{{Name: "ns/huge", Value: make([]byte, 2000)}, small}, []string{"p", "p"}},
		"a tombstone stays with its removal": {[]Write{small, gone, deleted}, []string{"pd", "dt"}},
	} {
		var got []string
		for _, ops := range Transactions(cluster, c.writes, store.Limits{Ops: 3, Bytes: 1000}, time.Now()) {
			letters := ""
			for _, op := range ops {
				switch {
				case op.Delete:
					letters += "d"
				case op.Key == keys.History(cluster.Mirror()+deleted.Name):
					letters += "t"
				default:
					letters += "p"
				}
			}
			got = append(got, letters)
		}
		assert.Equal(t, c.want, got, name)
	}
}

func TestATombstoneWithNoTimeLivesFromWhenItIsFirstSeen(t *testing.T) {
	now := time.Now()
	expired, dated := AgeTombstones([]store.Entry{{Key: "old", Value: history.Tombstone("a", 7).Value, Revision: 3}, {Key: "foreign", Value: []byte("?")}}, now)
	require.Empty(t, expired)
	require.Len(t, dated, 1)
	log, err := history.Decode(dated[0].Value)
	require.NoError(t, err)
	require.EqualValues(t, 7, log[0].Deleted)

	expired, again := AgeTombstones(dated, now.Add(TombstoneLife-time.Minute))
	require.Empty(t, expired)
	require.Empty(t, again)
	expired, _ = AgeTombstones(dated, now.Add(TombstoneLife+time.Minute))
	require.Equal(t, dated, expired)
}
