package settings

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
)

func FuzzFile(f *testing.F) {
	f.Add([]byte("gc-grace: 10m\nlabels: [a, b]\nkvstore-opts: {etcd.config: /a}\ndebug: &on true\n"), true)
	f.Add([]byte(`{"debug": true}`), false)
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.Duration("gc-grace", 0, "")
	flags.StringSlice("labels", nil, "")
	flags.String("kvstore-opts", "", "")
	flags.Bool("debug", false, "")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, data []byte, isYAML bool) {
		path := filepath.Join(dir, map[bool]string{true: "a.yaml", false: "a.json"}[isYAML])
		require.NoError(t, os.WriteFile(path, data, 0o600))
		values, err := readFile(path, flags)
		if err != nil {
			require.ErrorContains(t, err, path)
			return
		}
		for name := range values {
			require.NotNil(t, flags.Lookup(name), name)
		}
	})
}
