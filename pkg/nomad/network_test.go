package nomad

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCNICheck(t *testing.T) {
	for versions, want := range map[[2]string]string{
		{"1.11.3", "v1.9.0"}:    "",
		{"1.9.5+ent", "v1.3.0"}: "",
		{"1.7.7", "v1.9.0"}:     "Nomad 1.9.5",
		{"1.11.3", "v1.1.1"}:    "bridge",
		{"1.11.3", ""}:          "bridge",
	} {
		err := Attributes{"nomad.version": versions[0], "plugins.cni.version.bridge": versions[1]}.CNICheck()
		if want == "" {
			assert.NoError(t, err, versions)
		} else {
			assert.ErrorContains(t, err, want, versions)
		}
	}
}
