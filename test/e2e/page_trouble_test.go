//go:build e2e

package e2e

import (
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// assertFits wants nothing to reach past the right edge of the window, except inside an element that scrolls.
func assertFits(t *testing.T, b *browser) {
	t.Helper()
	assert.Empty(t, b.evaluate(`[...document.querySelectorAll("body *")].filter((e) => !e.closest(".scroll") && e.getBoundingClientRect().right > innerWidth).map((e) => e.tagName + " " + e.innerText)`),
		b.evaluate("location.hash"))
}

func (a *application) testPageAfterAFailedRead(t *testing.T, b *browser) {
	var broken atomic.Bool
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "127.0.0.1:9234"})
	forward.Transport = clientOn(a.Nodes[0].Host).Transport
	proxy := &httptest.Server{Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if broken.Load() && r.URL.Path == "/v1/access" {
			w.WriteHeader(http.StatusBadGateway)
		} else {
			forward.ServeHTTP(w, r)
		}
	})}}
	require.NoError(t, a.Nodes[0].Netns().Do(func() (err error) {
		proxy.Listener, err = net.Listen("tcp", "127.0.0.1:0")
		return err
	}))
	proxy.Start()
	defer proxy.Close()

	b.visit(proxy.URL)
	readAt := b.text("#read-at")
	broken.Store(true)
	time.Sleep(1100 * time.Millisecond)
	b.click("#refresh")
	require.False(t, b.settled())
	assert.Equal(t, readAt, b.text("#read-at"))
	assert.Equal(t, "Cannot read the cluster: the answer was 502 Bad Gateway. What you see is from "+strings.TrimPrefix(readAt, "read at ")+".", b.text("#failure"))
	assert.True(t, b.has("#matrix"))

	b.post("/refresh", "{}")
	require.False(t, b.settled())
	assert.Equal(t, "Cannot read the cluster: the answer was 502 Bad Gateway.", b.text("#failure"))
	assert.Empty(t, b.text("#view")+b.text("#read-at"))
	broken.Store(false)
	b.follow("#refresh")
	assert.Empty(t, b.text("#failure"))
}

func (a *application) testPageAfterABadEdit(t *testing.T, b *browser) {
	a.put(t, "bank/ledger", `{"endpointSelector": {}, "ingres": []}`)
	b.visit(pageURL)
	b.awaitText("#doubts", `"bank/ledger" is not good as stored, so the earlier version that the nodes enforce counts`)
	requireVerdicts(t, blocked(a.one("shop/stats"), a.one("bank/ledger"), portA), passes(a.one("bank/pay"), a.one("bank/ledger"), portA))
	assert.Equal(t, "·", b.text(cellOf("shop/stats", "bank/ledger")))
	assert.Contains(t, b.text("#alerts"), "Not enforced as stored: bank/ledger")
	b.follow(cellOf("shop/stats", "bank/ledger"))
	assert.Regexp(t, `(?s)denied on all ports.*closed by bank/ledger`, b.text("#detail"))
	_, status := a.netreap(t, "explain --from shop/stats --to bank/ledger --port 8080")
	assert.Equal(t, 1, status)
	b.follow(`#detail a[href="#policies?name=bank/ledger"]`)
	assert.Regexp(t, `(?s)STORED, AND NOT GOOD.*"ingres".*THE EARLIER VERSION THAT THE NODES ENFORCE.*job_id: ledger.*Refused on node1, node2.*bank/ledger/main`, b.text("#policy"))
	b.screenshot("bad-edit")
}

// testPageWithNodesInTrouble leaves the lab broken.
func (a *application) testPageWithNodesInTrouble(t *testing.T, b *browser) {
	b.resize(390, 844)
	near, far := a.Nodes[0], a.Nodes[1]
	b.visit(pageURL + "#nodes")
	require.NoError(t, far.Agent.Pause())
	a.put(t, "later", ruleList(allowRule("db", "later", portB)))
	b.awaitText("#alerts", "Behind the stored policies: node2")
	b.visit(pageURL + "#map?from=shop/front&to=shop/db")
	assert.Equal(t, "?", b.text(cellOf("shop/front", "shop/db")), "db runs on that node")
	assert.NotContains(t, []string{"", "?"}, b.text(cellOf("shop/front", "shop/stock")), "these two do not")
	assert.Contains(t, b.text("#open"), "not known")
	assert.Regexp(t, `No sure answer: .*node2`, b.text("#detail"))
	b.visit(pageURL + "#traffic?q=ledger")
	assert.Regexp(t, `passed\s+\S+\s+not known`, b.text("#connections"))
	b.visit(pageURL + "#nodes")
	require.NoError(t, far.Agent.Resume())

	t.Log("the agent beside the page's own operator is dead")
	require.NoError(t, near.Agent.Kill())
	b.awaitText("#node-rows", `(?s)node1.*cilium-agent: it does not run`)
	assert.Contains(t, b.text("#alerts"), "Packets on node1")
	b.screenshot("nodes-narrow")
	b.visit(pageURL + "#map?from=shop/front&to=shop/cart&port=8080")
	assert.Contains(t, b.text("#detail"), "no answer on 8080/tcp")

	for _, view := range []string{"nodes", "policies", "policies?name=bank/ledger", "map", "map?open=1", "map?from=bank/pay&to=bank/ledger", "traffic", "timeline", "services"} {
		b.visit(pageURL + "#" + view)
		assertFits(t, b)
		b.screenshot("narrow-" + strings.NewReplacer("/", "-", "?", "-", "&", "-").Replace(view))
	}
}

// testPageOnConsul opens each view that reads the store in a way of its own.
func (s *site) testPageOnConsul(t *testing.T) {
	s.put(t, "web", ruleList(allowRule("web", "friend", portA)))
	s.awaitEnforced(t)
	requireVerdicts(t, s.onlyFriend(portA)...)
	b := startBrowser(t, s.Nodes[0].Host).in(t)
	b.visit(pageURL)
	b.follow(cellOf("default/friend", "default/web"))
	assert.Regexp(t, `(?s)allowed on 8080/tcp.*by policy web`, b.text("#detail"))
	b.follow(`#detail a[href^="#policies?name=web"]`)
	assert.Contains(t, b.text("#policy"), "written by another tool")
	b.follow(`nav a[href="#timeline"]`)
	b.awaitText("#view", `(?s)No connections are recorded.*A write by another tool`)
}
