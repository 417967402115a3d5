//go:build e2e

package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/netreap/netreap/test/lab"
)

// testPageWith500Jobs writes the identities that 500 running jobs would have, for a lab cannot run that many.
func (s *site) testPageWith500Jobs(t *testing.T, b *browser) {
	const jobs = 500
	namespaces := strings.Fields("accounts analytics billing catalog checkout identity logistics media search support")
	var puts, deletes []clientv3.Op
	put := func(key, value string) {
		puts, deletes = append(puts, clientv3.OpPut(key, value)), append(deletes, clientv3.OpDelete(key))
	}
	name := func(i int) string {
		return fmt.Sprintf("%s-%03d", []string{"api", "db", "queue", "worker"}[i%jobs%4], i%jobs)
	}
	taken, err := s.Etcd.Get(t.Context(), identityKeys, clientv3.WithPrefix())
	require.NoError(t, err)
	used := map[string]bool{}
	for _, kv := range taken.Kvs {
		used[string(kv.Key)] = true
	}
	for i, id := 0, 1000; i < jobs; id++ {
		if key := fmt.Sprint(identityKeys, id); !used[key] {
			labels := fmt.Sprintf("netreap:nomad.job_id=%s;netreap:nomad.namespace=%s;netreap:nomad.task_group_id=main;", name(i), namespaces[i/50])
			put(key, labels)
			put(identityUsers+labels+"/192.0.2.1", fmt.Sprint(id))
			put("large/"+name(i), ruleList(allowRule(name(i), name(i+1), 5432), allowRule(name(i), name(i+75), 443)))
			i++
		}
	}
	commit := func(ops []clientv3.Op) {
		for batch := range slices.Chunk(ops, 100) {
			_, err := s.Etcd.Txn(context.Background()).Then(batch...).Commit()
			require.NoError(t, err)
		}
	}
	commit(puts)
	defer commit(deletes)

	token, tokenFile := rand.Text(), filepath.Join(s.Hub.Dir, "api-token")
	require.NoError(t, os.WriteFile(tokenFile, []byte(token+"\n"), 0o600))
	operator, err := s.Hub.SpawnNetreap("large", withEtcdConfig(s.Lab, "--role=cluster", "--cluster-name=large",
		"--policies-prefix=large", "--gc-dry-run", "--api-address="+lab.HubIP+":9234", "--api-token-file="+tokenFile)...)
	require.NoError(t, err)
	defer func() { require.NoError(t, operator.Stop()) }()
	awaitThat(t, "the API", func() error { return s.Hub.Probe(s.Hub.Port(9234)) })

	b.open("http://" + lab.HubIP + ":9234/#map?job=billing/db-101")
	require.False(t, b.settled(), "it needs the token")
	assert.Equal(t, "token", b.focus())
	b.press("wrong" + keyEnter)
	assert.Contains(t, b.text("#failure"), "That token is wrong")
	assert.Empty(t, b.text("#view"))
	b.write("#token", token+keyEnter)
	require.True(t, b.settled(), b.text("#failure"))
	assert.NotContains(t, b.evaluate("location.href"), token)
	assert.Regexp(t, `(?s)billing/db-101.*5432/tcp 1 peer\s+billing/queue-102`, b.text("#detail"), "the link that was opened")
	assert.Regexp(t, `443/tcp 1 peer\s+catalog/api-176`, b.text("#detail"))
	readable := func() {
		t.Helper()
		assert.Equal(t, "true", b.evaluate(`matrix.querySelectorAll("tr").length <= 27 && matrix.scrollWidth <= matrix.clientWidth`))
		assert.NotContains(t, b.text("#matrix"), "…")
	}
	readable()
	assert.Equal(t, "1%", b.text(`[title="billing/* → billing/*: 49 of 2,500 pairs may connect"]`))
	b.screenshot("page-500")

	t.Log("a band with no access opens too, down to one pair")
	b.follow(`[title="accounts/* → accounts/*: 49 of 2,500 pairs may connect"]`)
	readable()
	b.screenshot("page-500-namespace")
	b.follow("#matrix td .none")
	b.follow("#matrix td .none")
	assert.Regexp(t, `(?s)denied on all ports.*closed by`, b.text("#detail"))
	b.post("/back", "{}")
	b.post("/back", "{}")
	require.True(t, b.settled())
	assert.True(t, b.has("#matrix td .none") && b.has("#matrix td .share"), "Back zooms out")

	b.follow(`nav a[href="#policies"]`)
	assert.Contains(t, b.text("#policy-rows"), "And 300 more")
	b.follow(`nav a[href="#map"]`)
	b.resize(390, 844)
	defer b.resize(1280, 800)
	assertFits(t, b)
	b.screenshot("page-500-narrow")
	memory, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", operator.Pid()))
	require.NoError(t, err)
	for line := range strings.Lines(string(memory)) {
		if strings.HasPrefix(line, "VmHWM") || strings.HasPrefix(line, "Rss") {
			t.Log(strings.TrimSpace(line))
		}
	}
}
