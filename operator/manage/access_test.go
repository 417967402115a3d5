package manage

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/store"
)

func TestDiffListsAccess(t *testing.T) {
	for _, kind := range []string{"etcd", "consul", "nomad"} {
		t.Run(kind, func(t *testing.T) {
			s := newSite(t, kind)
			var ops []store.Op
			for i, job := range []string{"web", "db", "ended"} {
				number, labels := fmt.Sprint(300+i), "netreap:nomad.job_id="+job+";netreap:nomad.namespace=default;netreap:nomad.task_group_id=main;"
				ops = append(ops, store.Op{Key: "cilium/state/identities/v1/id/" + number, Value: []byte(labels)})
				if job != "ended" {
					ops = append(ops, store.Op{Key: "cilium/state/identities/v1/value/" + labels + "/192.0.2.1", Value: []byte(number)})
				}
			}
			require.NoError(t, s.kvstore.Commit(t.Context(), nil, ops))
			s.runScripts(t, "testdata/access")
		})
	}
}
