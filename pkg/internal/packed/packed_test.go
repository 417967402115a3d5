package packed

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAValueComesBackUnlessItIsOverTheLimit(t *testing.T) {
	var p Packer[string]
	for _, value := range []string{strings.Repeat("long", 100), "short"} {
		quoted := int64(len(value) + len(`""`+"\n"))
		got, err := FromText[string](p.Text(value), quoted)
		require.NoError(t, err)
		require.Equal(t, value, got)
		got, err = FromBinary[string](p.Binary(value), quoted)
		require.NoError(t, err)
		require.Equal(t, value, got)
		_, err = FromText[string](p.Text(value), quoted/2)
		require.Error(t, err)
	}
}
