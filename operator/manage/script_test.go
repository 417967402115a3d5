package manage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/variables"
	"github.com/netreap/netreap/test/servers"
)

// newRoot gives each command those of the default flags that it has.
func newRoot(defaults map[string]string) *cobra.Command {
	root := &cobra.Command{Use: "netreap", SilenceUsage: true, SilenceErrors: true}
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) (err error) {
		for name, value := range defaults {
			if flag := cmd.Flags().Lookup(name); flag != nil && !flag.Changed {
				err = errors.Join(err, flag.Value.Set(value))
			}
		}
		return err
	}
	policy := &cobra.Command{Use: "policy"}
	policy.AddCommand(PolicyCommands()...)
	root.AddCommand(policy, FlowsCommand(), ConfirmCommand(), IPAMCommand())
	return root
}

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"netreap": func() {
		err := newRoot(map[string]string{
			"kvstore": os.Getenv("KVSTORE"), "kvstore-opts": os.Getenv("OPTS"), "policy-store": os.Getenv("POLICY_STORE"),
			"policies-prefix": os.Getenv("P"), "cluster-name": os.Getenv("CLUSTER"),
		}).Execute()
		if _, ok := errors.AsType[cli.UsageError](err); ok {
			fmt.Fprintln(os.Stderr, "usage:", err)
			os.Exit(2)
		} else if err != nil {
			fmt.Fprintln(os.Stderr, "error:", err)
			os.Exit(1)
		}
	}})
}

// site is the servers behind one kind of policy store.
type site struct {
	kind     string
	settings store.Settings
	kvstore  store.Store
	policies catalog.Store
	nomad    string
}

func newSite(tb testing.TB, kind string) site {
	s := site{kind: kind}
	if kind == "consul" {
		s.settings = servers.Consul(tb)
	} else {
		s.settings = servers.Etcd(tb)
	}
	s.kvstore = servers.Open(tb, s.settings)
	s.policies = s.kvstore
	if kind == variables.Kind {
		server := servers.Nomad(tb)
		s.policies, s.nomad = variables.New(server.Client, "default"), server.Address
	}
	return s
}

func (s site) options() string {
	var pairs []string
	for key, value := range s.settings.Options {
		pairs = append(pairs, key+"="+value)
	}
	return strings.Join(pairs, ",")
}

// raw is the script command `put KEY FILE`, `rm KEY` or `get KEY`, which goes around netreap.
func raw(b catalog.Store) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, _ bool, args []string) {
		ctx, key := context.Background(), args[1]
		if args[0] == "put" {
			ts.Check(b.Commit(ctx, nil, []store.Op{{Key: key, Value: []byte(ts.ReadFile(args[2]))}}))
			return
		}
		if args[0] == "rm" {
			ts.Check(b.Commit(ctx, nil, []store.Op{{Key: key, Delete: true}}))
			return
		}
		entry, err := b.Get(ctx, key)
		ts.Check(err)
		_, err = ts.Stdout().Write(entry.Value)
		ts.Check(err)
	}
}

func (s site) runScripts(t *testing.T, dir string) {
	testscript.Run(t, testscript.Params{
		Dir: dir,
		Setup: func(env *testscript.Env) error {
			name := filepath.Base(env.WorkDir)
			env.Vars = append(env.Vars, "KVSTORE="+s.settings.Kind, "OPTS="+s.options(), "POLICY_STORE="+s.kind, "P="+name, "CLUSTER="+name,
				"NOMAD_ADDR="+cmp.Or(s.nomad, "http://127.0.0.1:1"), "CILIUM_SOCK="+filepath.Join(env.WorkDir, "absent.sock"))
			return nil
		},
		Condition: func(name string) (bool, error) { return name == s.kind, nil },
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"raw":      raw(s.policies),
			"kv":       raw(s.kvstore),
			"recorded": putRecords(s.kvstore),
			"sanctioned": func(ts *testscript.TestScript, negated bool, args []string) {
				ok, err := history.Sanctioned(context.Background(), s.policies, args[0], 1)
				if ts.Check(err); ok == negated {
					ts.Fatalf("sanctioned is %t", ok)
				}
			},
		},
	})
}

func TestScripts(t *testing.T) {
	for _, kind := range []string{"etcd", "consul", "nomad"} {
		t.Run(kind, func(t *testing.T) {
			s := newSite(t, kind)
			s.runScripts(t, "testdata/policies")
			if kind != variables.Kind {
				s.runScripts(t, "testdata/cluster")
			}
		})
	}
}
