package mirror

import (
	"math"
	"time"

	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/store"
)

// TombstoneLife is how long a node may be away, and still learn that `netreap policy` deleted a variable.
// After that, the removal counts towards the node's limit on removals.
const TombstoneLife = 30 * 24 * time.Hour

func tombstone(encoder *history.Encoder, deleted uint64, now time.Time) []byte {
	version := history.Version{Action: history.Delete, Deleted: deleted, Time: now.UTC().Truncate(time.Second)}
	return encoder.Encode(history.Log{}.Add(version), math.MaxInt)
}

// AgeTombstones returns the tombstones that are older than TombstoneLife. Those
// that carry no time, as older leaders write them, come back in dated: at their
// old revision, with a value that starts their life now. Other values are left alone.
func AgeTombstones(entries []store.Entry, now time.Time) (expired, dated []store.Entry) {
	var encoder history.Encoder
	for _, entry := range entries {
		log, err := history.Decode(entry.Value)
		switch {
		case err != nil || len(log) != 1 || log[0].Action != history.Delete:
		case log[0].Time.IsZero():
			entry.Value = tombstone(&encoder, log[0].Deleted, now)
			dated = append(dated, entry)
		case now.Sub(log[0].Time) > TombstoneLife:
			expired = append(expired, entry)
		}
	}
	return expired, dated
}
