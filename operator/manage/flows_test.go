package manage

import (
	"context"
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/flows"
)

// putRecords is the script command `recorded NODE FILE`, whose lines are those of flows.Node.
func putRecords(kv store.Store) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, _ bool, args []string) {
		node := flows.Node(time.Now(), strings.Split(strings.TrimSpace(ts.ReadFile(args[1])), "\n")...)
		ts.Check(kv.Commit(context.Background(), nil, []store.Op{{Key: flow.Keys(ts.Getenv("CLUSTER")).Nodes() + args[0], Value: node.Encode()}}))
	}
}
