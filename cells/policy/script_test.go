package policy_test

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/test/tools"
)

var operator = flag.String("operator", "", "run the scripts with this binary as the operator, such as an older release")

// TestScripts runs each script in testdata on the real operator, a real etcd and a
// simulated node: with the directory (agent 1.20) and with REST (1.15). The node
// runs the jobs web, friend and stranger. commands lists what a script can do.
func TestScripts(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "netreap")
	require.NoError(t, tools.Build(binary, "./operator"))
	scripts, err := filepath.Glob("testdata/*.txtar")
	require.NoError(t, err)
	for _, script := range scripts {
		for _, minor := range []int{20, 15} {
			t.Run(fmt.Sprintf("%s/1.%d", filepath.Base(script), minor), func(t *testing.T) {
				t.Parallel()
				s := newSite(t, minor, binary, cmp.Or(*operator, binary))
				testscript.Run(t, testscript.Params{
					Files: []string{script},
					Cmds:  s.commands(),
					Setup: func(env *testscript.Env) error {
						env.Setenv("POLICY_DIR", s.PolicyDir())
						return nil
					},
					Condition: func(name string) (bool, error) {
						return name == "1."+strconv.Itoa(minor) || (name == "root" && os.Geteuid() == 0), nil
					},
				})
			})
		}
	}
}
