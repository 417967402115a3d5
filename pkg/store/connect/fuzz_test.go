package connect

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/store"
)

func FuzzParseOptions(f *testing.F) {
	f.Add(`etcd.address=a:1,b:2, consul.token = x=y`)
	f.Add(`{"etcd.config": "/a"}`)
	f.Fuzz(func(t *testing.T, text string) {
		const secret = "s3cr3t"
		options, err := ParseOptions(text + secret)
		if err != nil {
			require.ErrorIs(t, err, store.ErrSettings)
			require.NotContains(t, err.Error(), secret)
			return
		}
		require.Contains(t, fmt.Sprint(options), secret, "the end of the text is lost")
	})
}
