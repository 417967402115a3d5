//go:build linux

package lab

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestOnlyTheFirstReadingOfServicesExcusesACall(t *testing.T) {
	const log = `time=2000-01-01T00:00:01Z level=info msg="Daemon initialization completed"
time=2000-01-01T00:00:02Z level=info msg="Synchronized from local state"
time=2000-01-01T00:00:03Z level=info msg="Synchronized from local state"
`
	for milliseconds, want := range map[int]bool{1000: false, 1900: true, 2100: true, 2300: false, 3000: false} {
		at := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(milliseconds) * time.Millisecond)
		require.Equal(t, want, awaitedServices(log, at), at)
	}
}
