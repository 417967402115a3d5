package expect

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func FuzzParse(f *testing.F) {
	f.Add([]byte("- {name: a, from: shop/web, to: [db, '*'], port: [80, 1-9/udp], via: direct, expect: allowed}\n- &a {from: '*', fromExcept: a/b, to: a/b, expect: denied}\n- *a\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		tests, err := Parse(data)
		if err != nil {
			require.NotRegexp(t, `[\x00-\x1f\x7f]`, err.Error())
			return
		}
		require.NotEmpty(t, tests, "a file with no test must not pass")
		for _, test := range tests {
			assert.True(t, len(test.From) > 0 && len(test.To) > 0 && test.Line > 0, "%+v", test)
		}
	})
}
