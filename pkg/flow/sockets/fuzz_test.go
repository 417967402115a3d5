package sockets

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzAddress(f *testing.F) {
	f.Add([]byte("0100007F:1F90"))
	f.Add([]byte("0000000000000000FFFF00000100007F:0016"))
	f.Fuzz(func(t *testing.T, text []byte) {
		parsed := parse(text)
		if kernels := regexp.MustCompile(`^([0-9A-F]{8}|[0-9A-F]{32}):([0-9A-F]{4})$`).FindSubmatch(text); kernels != nil {
			require.True(t, parsed.IsValid())
			require.Equal(t, string(kernels[2]), fmt.Sprintf("%04X", parsed.Port()))
		}
		require.False(t, parsed.Addr().Is4In6())
	})
}
