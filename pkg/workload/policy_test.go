package workload

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOfTwoMisspeltKeysTheSameIsAlwaysNamed(t *testing.T) {
	job := Job{Meta: map[string]string{"Netreap.policy": "[]", "netreap.Policy": "[]"}}
	for range 100 {
		_, _, err := job.OwnPolicy("web")
		require.ErrorContains(t, err, `spelt "Netreap.policy"`)
	}
}
