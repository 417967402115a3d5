//go:build e2e

package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/test/lab"
)

const pageURL = "http://localhost:9234/"

// TestPage asks the page, in a browser, what a person on call would ask about an application of Docker jobs.
func TestPage(t *testing.T) {
	s := &site{Lab: lab.Start(t, lab.Options{Docker: true, NomadACL: true, L7Proxy: true}), args: []string{"--services", "--flows", "--lease-ttl=5s"}, written: map[string]bool{}}
	serveNamesOnHub(t, s.Hub, map[string]netip.Addr{outsideName: outsideAddr})
	require.NoError(t, s.RunOperator(t.Context(), s.args...))
	a, b := startApplication(t, s), startBrowser(t, s.Nodes[0].Host)
	step := func(name string, test func(*testing.T, *browser)) bool {
		return t.Run(name, func(t *testing.T) { test(t, b.in(t)) })
	}
	if !step("close", a.testPageCountsWhatIsOpen) {
		return
	}
	step("traffic", a.testPageTraffic)
	step("verdicts", a.testPageVerdicts)
	step("outside", a.testPageOutside)
	step("services", a.testPageServices)
	step("namespaces", a.testPageNamespaces)
	step("keyboard", testPageByKeyboard)
	step("failed-read", a.testPageAfterAFailedRead)
	step("markup", a.testPageShowsTextAsText)
	step("500", a.testPageWith500Jobs)
	step("bad-edit", a.testPageAfterABadEdit)
	step("nodes", a.testPageWithNodesInTrouble)
}

func cellOf(from, to string) string { return fmt.Sprintf(`#matrix [title^="%s → %s: "]`, from, to) }

func (a *application) applyText(t *testing.T, name, text string) {
	t.Helper()
	installFile(t, a.Nodes[0].Host, "/run/tmp/one.yaml", text)
	_, status := a.netreap(t, "policy apply --wait --name "+name+" /run/tmp/one.yaml")
	require.Zero(t, status)
}

func (a *application) testPageCountsWhatIsOpen(t *testing.T, b *browser) {
	b.visit(pageURL)
	b.awaitText("#open", "7 of 7 workloads wide open")

	stopVisits := a.visit()
	a.awaitFlows(t, usualFlows()...)
	_, err := stopVisits()
	require.NoError(t, err)
	_, status := a.netreap(t, "policy draft "+draftDir)
	require.Zero(t, status)
	shellOn(t, a.Nodes[0].Host, "rm "+draftDir+"/shop/stats.yaml")
	_, status = a.netreap(t, "policy apply --wait -m 'close the shop and the bank' "+draftDir)
	require.Zero(t, status)

	b.awaitText("#open", "1 of 7 workloads wide open")
	b.follow("#open a")
	assert.Regexp(t, `shop/stats\s+outside, any new job\s+outside, any new job\s+0 policies`, b.text(".list"))
	assert.NotContains(t, b.text(".list"), "shop/db")
}

func (a *application) testPageVerdicts(t *testing.T, b *browser) {
	b.visit(pageURL)
	t.Log("each cell, and the verdict behind it, agrees with packets")
	var want []lab.Expectation
	for from := range a.allocs {
		for to := range a.allocs {
			if from == to {
				continue
			}
			says := b.evaluate(fmt.Sprintf("document.querySelector(%q).title", cellOf(from, to)))
			allowed := strings.Contains(says, "8080/tcp") || strings.HasSuffix(says, "all ports")
			b.follow(cellOf(from, to))
			assert.Equal(t, allowed, strings.Contains(b.text("#detail"), "\nallowed on 8080/tcp"), "%s\n%s", says, b.text("#detail"))
			want = append(want, lab.Expectation{Name: says, From: a.one(from), To: a.one(to).Port(portA), Pass: allowed})
		}
	}
	requireVerdicts(t, append(want, passes(a.Hub, a.one("shop/stats"), portA), blocked(a.Hub, a.one("shop/db"), portA))...)

	b.follow(cellOf("shop/front", "shop/db"))
	assert.Regexp(t, `(?s)denied on all ports.*egress: denied by default.*closed by shop/front.*ingress: denied by default.*closed by shop/db`, b.text("#detail"))
	b.follow(cellOf("shop/cart", "shop/db"))
	assert.Regexp(t, `(?s)allowed on 8080/tcp.*ingress: allowed by policy shop/db, \[0\]\.ingress\[\d\]\s+fromEndpoints.*job_id: cart.*denied on all ports but 8080/tcp`, b.text("#detail"))
	b.screenshot("page")

	t.Log("the deciding policy opens")
	b.follow(`#detail a[href^="#policies?name=shop/db&rule=0"]`)
	assert.Regexp(t, `(?s)RULES.*job_id: db.*ROLLOUT\s+2 of 2 nodes.*SELECTS 1 RUNNING WORKLOAD\s+shop/db/main.*HISTORY\s+1: apply by root.*\(current\)`, b.text("#policy"))
	assert.True(t, b.has(".rule.chosen"))
	b.screenshot("policy")

	t.Log("Back and reload")
	b.post("/back", "{}")
	b.post("/refresh", "{}")
	require.True(t, b.settled())
	assert.Equal(t, "shop/cart → shop/db", b.text("#detail h2"))

	t.Log("a deny, a service, a node and a name that nothing has")
	a.applyText(t, "no-stats", `{endpointSelector: {matchLabels: {"netreap:nomad.job_id": stats}}, enableDefaultDeny: {ingress: false}, ingressDeny: [{fromEntities: [world], toPorts: [{ports: [{port: "8080"}]}]}]}`)
	requireVerdicts(t, blocked(a.Hub, a.one("shop/stats"), portA), passes(a.Hub, a.one("shop/stats"), portB))
	for question, answer := range map[string]string{
		"from=outside&to=shop/stats":               `(?s)allowed on all ports but 8080/tcp.*denied on 8080/tcp.*denied by policy no-stats, \[0\]\.ingressDeny\[0\]`,
		"from=shop/cart&to=pay.bank.service.nomad": `allowed on 8080/tcp`,
		"from=shop/front&to=node:node2&port=22":    `(?s)denied on 22/tcp.*closed by shop/front`,
		"from=any new job&to=shop/db":              `denied on all ports`,
		"from=host&to=shop/db":                     `allowed on 8080/tcp`,
		"from=shop/crat&to=shop/db":                `No answer: .*nearest is "shop/cart/main"`,
		"from=shop/cart&to=shop/db&port=70000":     `No answer: port "70000"`,
	} {
		b.visit(pageURL + "#map?" + question)
		assert.Regexp(t, answer, b.text("#detail"), question)
	}
}

func (a *application) testPageOutside(t *testing.T, b *browser) {
	a.applyText(t, "backup", `{endpointSelector: {matchLabels: {"netreap:nomad.job_id": db}}, egress: [{toCIDR: [192.0.2.0/24], toPorts: [{ports: [{port: "8080", protocol: TCP}]}]}]}`)
	db := a.one("shop/db")
	requireVerdicts(t, lab.Expectation{Name: "into the range", From: db, To: netip.AddrPortFrom(outsideAddr, portA), Pass: true}, blocked(db, a.Hub, portA))
	b.visit(pageURL)
	assert.Equal(t, "some*", b.text(cellOf("shop/db", "outside")))
	assert.Equal(t, "·", b.text(cellOf("outside", "shop/db")))
	b.follow(cellOf("shop/db", "outside"))
	assert.Regexp(t, `(?s)^[^;]*allowed on 8080/tcp\s+shop/db/main → 192.0.2.0/24\s+egress: allowed by policy backup.*denied on all ports\s+shop/db/main → the rest of the outside`, b.text("#detail"))
	b.follow(cellOf("bank/pay", "outside"))
	assert.Regexp(t, `allowed on 8081/tcp\s+bank/pay/main → `+outsideName, b.text("#detail"))

	t.Log("an allow with no DNS, and a range that is the whole internet")
	a.applyText(t, "backup", `{endpointSelector: {matchLabels: {"netreap:nomad.job_id": db}}, egress: [{toCIDR: [0.0.0.0/1, 128.0.0.0/1]}, {toEndpoints: [{matchLabels: {"netreap:nomad.job_id": stats}}]}]}`)
	requireVerdicts(t, passes(db, a.Hub, portA), passes(db, a.one("shop/stats"), portA))
	b.visit(pageURL + "#map?open=1&from=shop/db&to=shop/stats")
	assert.Regexp(t, `shop/db\s+no\s+outside`, b.text(".list"))
	assert.Contains(t, b.text("#detail"), "may not reach DNS")
}

func (a *application) testPageTraffic(t *testing.T, b *browser) {
	a.applyText(t, "reports", `
- endpointSelector: {matchLabels: {"netreap:nomad.job_id": stock}}
  egress: [{toEndpoints: [{matchLabels: {"netreap:nomad.job_id": stats}}], toPorts: [{ports: [{port: "9000", protocol: TCP}]}]}]`)
	b.visit(pageURL + "#traffic?namespace=bank")
	assert.NotContains(t, b.text("#connections"), "shop/stock")
	assert.Regexp(t, `bank/pay\s+bank/ledger\s+8080/tcp\s+[\d,]+.passed\s+\S+\s+allowed`, b.text("#connections"))

	installFile(t, a.Nodes[0].Host, "/run/tmp/one.yaml", `{endpointSelector: {matchLabels: {"netreap:nomad.job_id": ledger}}, ingressDeny: [{fromEndpoints: [{matchLabels: {"netreap:nomad.job_id": pay}}]}]}`)
	_, status := a.netreap(t, "policy apply --wait -m 'freeze the ledger' --name freeze /run/tmp/one.yaml")
	require.Zero(t, status)
	b.awaitText("#connections", `(?s)bank/pay\s+bank/ledger\s+8080/tcp\s+\d+.dropped\s+\S+\s+denied.*freeze`)
	b.follow(`#namespace option[value=""]`)
	for edge, kind := range map[string]string{"bank/pay → bank/ledger": "dropped", "shop/front → shop/cart": "passed", "shop/stock → shop/stats": "unseen"} {
		assert.Contains(t, b.evaluate(fmt.Sprintf(`[...document.querySelectorAll(".edge.%s")].map((e) => e.textContent)`, kind)), edge)
	}
	b.follow("#connections tr:first-child td:last-child a")
	b.screenshot("traffic")

	b.follow(`nav a[href="#timeline"]`)
	assert.Regexp(t, `(?s)[Dd]ropped bank/pay/main → bank/ledger/main, 8080/tcp.*Change \d+: apply by root\S+ freeze the ledger\s+created freeze.*close the shop and the bank`, b.text("#timeline"))
	b.screenshot("timeline")
	_, status = a.netreap(t, "policy undo --wait")
	require.Zero(t, status)
	b.awaitText("#timeline", `(?s)undo of \d+.*deleted freeze`)
	assert.Contains(t, b.text("#timeline"), "The policies allow it now")
	b.follow(`#timeline a[href="#policies?name=freeze"]`)
	assert.Regexp(t, `(?s)It has been deleted.*2: delete.*1: apply`, b.text("#policy"))
}

func (a *application) testPageServices(t *testing.T, b *browser) {
	b.visit(pageURL + "#services")
	assert.Contains(t, b.text("#services"), "cart.shop.service.nomad 2 of 2 healthy")
	sick := a.one("shop/cart")
	require.NoError(t, os.WriteFile(sick.File("sick"), nil, 0o644))
	defer func() { require.NoError(t, os.Remove(sick.File("sick"))) }()
	b.awaitText("#services", `(?s)^cart.shop.service.nomad 1 of 2 healthy.*failing\s+cart/main\s+\S+\s+`+sick.ID[:8]+`.* fails`)
	b.screenshot("services")
	b.write("#find", "ledg")
	require.True(t, b.settled())
	assert.Equal(t, 1, strings.Count(b.text("#services"), ".service.nomad"))
}

func (a *application) testPageNamespaces(t *testing.T, b *browser) {
	b.visit(pageURL + "#map?namespace=bank&job=bank/pay")
	assert.Regexp(t, `(?s)REACHED FROM.*shop/cart.*MAY REACH`, b.text("#detail"), "a peer in another namespace")
	assert.True(t, b.has(cellOf("shop/*", "bank/pay")))

	job := lab.Job{ID: "brief", Namespace: "lodge"}
	_, err := a.RunJob(t.Context(), job)
	require.NoError(t, err)
	b.visit(pageURL + "#map?namespace=lodge")
	b.awaitText("#matrix", "lodge/brief")
	require.NoError(t, a.StopJob(t.Context(), job))
	b.awaitText("#view", `Nothing runs in the namespace lodge now. Show the 7 workloads`)
	assert.Equal(t, "lodge", b.evaluate("namespace.value"))
}

func testPageByKeyboard(t *testing.T, b *browser) {
	b.visit(pageURL)
	b.press(keyTab)
	require.Equal(t, "find", b.focus())
	b.press("ledg" + keyEnter)
	assert.Equal(t, "bank/ledger", b.focus())
	b.press(keyEnter)
	assert.Equal(t, "H2 bank/ledger", b.evaluate(`document.activeElement.tagName + " " + document.activeElement.innerText`))
	b.press(keyEscape)
	assert.False(t, b.has("#detail"))
	assert.Equal(t, "bank/ledger", b.focus(), "the focus is back where it was")

	b.visit(pageURL)
	var stops []string
	for !strings.Contains(b.focus(), " → ") || b.evaluate("document.activeElement.tagName") != "A" {
		require.Less(t, len(stops), 12, "%q", stops)
		b.press(keyTab)
		stops = append(stops, b.focus())
	}
	b.press(keyDown + keyDown + keyRight + keyEnter)
	assert.Equal(t, "shop/cart → bank/pay", b.focus())
	assert.Contains(t, b.text("#detail"), "allowed on 8080/tcp")
	b.press(keyEscape)
	assert.Equal(t, "shop/cart → bank/pay: 8080/tcp", b.focus())
	assert.Equal(t, "1", b.evaluate(`[...matrix.querySelectorAll("a")].filter((a) => a.tabIndex === 0).length`), "the matrix is one stop")
	b.press("/")
	assert.Equal(t, "find", b.focus())

	b.press(strings.Repeat(keyTab, slices.Index(stops, "Policies")) + keyEnter)
	assert.Equal(t, "Policies", b.focus())
	assert.True(t, b.has("#policy-rows"))
}

func (a *application) testPageShowsTextAsText(t *testing.T, b *browser) {
	const markup, shown = "<b>bold<i\x1b[31m", `<b>bold<i\u001b[31m`
	a.run(t, lab.Job{ID: markup, Node: a.Nodes[0], Meta: map[string]string{"note": "<img src=x onerror=alert(1)>"}})
	a.put(t, "<img src=x>&a=#"+markup, `{"<script>alert(1)</script>": 1}`)
	defer a.remove(t, "<img src=x>&a=#"+markup)
	harmless := func() {
		t.Helper()
		assert.Equal(t, "0", b.evaluate(`document.querySelectorAll("body img, body script, body i").length`))
		assert.NotContains(t, b.evaluate("document.body.textContent"), "\x1b")
	}
	b.visit(pageURL + "#policies")
	b.awaitText("#policy-rows", `Refused on node1, node2`)
	b.follow("#policy-rows a")
	assert.Equal(t, "<img src=x>&a=#"+shown, b.text("#policy h2"))
	assert.Contains(t, b.text("#policy pre"), "<script>alert(1)</script>")
	harmless()
	b.follow(`nav a[href="#timeline"]`)
	b.awaitText("#timeline", "A write by another tool\ncreated <img src=x>")
	harmless()
	b.follow(`nav a[href="#map"]`)
	b.awaitText("#matrix", "bold")
	b.write("#find", "bold")
	require.True(t, b.settled())
	b.follow("#matches a")
	assert.Equal(t, "default/"+shown, b.text("#detail h2"))
	assert.Contains(t, b.evaluate("detail.textContent"), "nomad:note=<img src=x onerror=alert(1)>")
	harmless()
	assert.Equal(t, "true", b.evaluate(`performance.getEntriesByType("resource").every((r) => r.name.startsWith(location.origin))`))

	text, _ := a.Nodes[0].Netreap(t.Context(), "status")
	assert.Contains(t, text, `"default/<b>bold<i\x1b[31m/main"`)
	assert.NotContains(t, text+a.Nodes[0].OperatorLog(), "\x1b")
}
