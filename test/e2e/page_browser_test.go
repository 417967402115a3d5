//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/test/lab"
	"github.com/netreap/netreap/test/tools"
)

// browser is a headless Chromium on a host of the lab, driven by WebDriver.
type browser struct {
	t      *testing.T
	client *http.Client
	url    string
}

func startBrowser(t *testing.T, host *lab.Host) *browser {
	t.Helper()
	if _, err := exec.LookPath("chromedriver"); err != nil {
		require.NoError(t, tools.Run(exec.CommandContext(t.Context(), "apt-get", "update")))
		require.NoError(t, tools.Run(exec.CommandContext(t.Context(), "apt-get", "install", "-y", "chromium", "chromium-driver")))
	}
	driverPath, err := exec.LookPath("chromedriver")
	require.NoError(t, err)
	chromium, err := exec.LookPath("chromium")
	require.NoError(t, err)
	driver, err := host.Spawn("chromedriver", driverPath, "--port=9515")
	require.NoError(t, err)
	t.Cleanup(func() { _ = driver.Kill() })

	b := &browser{t: t, client: clientOn(host), url: "http://127.0.0.1:9515"}
	awaitThat(t, "chromedriver", func() error { _, err := webDriver[struct{}](b, http.MethodGet, "/status", ""); return err })
	// The lab runs as root, and Chromium then starts only without its sandbox.
	args := strings.Fields("--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --no-sandbox --window-size=1280,940 --lang=en")
	list, err := json.Marshal(append(args, "--user-data-dir="+filepath.Join(host.Dir, "chromium-"+filepath.Base(t.Name()))))
	require.NoError(t, err)
	session, err := webDriver[struct{ SessionID string }](b, http.MethodPost, "/session",
		fmt.Sprintf(`{"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"binary": %q, "args": %s}}}}`, chromium, list))
	require.NoError(t, err)
	b.url += "/session/" + session.SessionID
	t.Cleanup(func() { _, _ = webDriver[struct{}](b, http.MethodDelete, "", "") })
	b.resize(1280, 800)
	return b
}

// in returns the same browser for a subtest. Any error in the page's scripts fails the subtest.
func (b *browser) in(t *testing.T) *browser {
	within := &browser{t, b.client, b.url}
	t.Cleanup(func() {
		log, err := webDriver[[]struct{ Source, Message string }](within, http.MethodPost, "/se/log", `{"type": "browser"}`)
		require.NoError(t, err)
		for _, line := range log {
			assert.Equal(t, "network", line.Source, line.Message)
		}
	})
	return within
}

// webDriver sends one command, and returns its value. It takes no context, since clean-up outlives the test's.
func webDriver[T any](b *browser, method, path, body string) (T, error) {
	var answer struct{ Value T }
	request, err := http.NewRequest(method, b.url+path, strings.NewReader(body))
	if err != nil {
		return answer.Value, err
	}
	response, err := b.client.Do(request)
	if err != nil {
		return answer.Value, err
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return answer.Value, errors.Join(err, fmt.Errorf("%s %s: %.300s", method, path, data))
	}
	err = json.Unmarshal(data, &answer)
	return answer.Value, err
}

func (b *browser) post(path, body string) {
	b.t.Helper()
	_, err := webDriver[json.RawMessage](b, http.MethodPost, path, body)
	require.NoError(b.t, err)
}

func (b *browser) open(url string) { b.post("/url", fmt.Sprintf(`{"url": %q}`, url)) }

// evaluate returns a JavaScript expression's value as text.
func (b *browser) evaluate(expression string) string {
	b.t.Helper()
	value, err := webDriver[string](b, http.MethodPost, "/execute/sync", fmt.Sprintf(`{"script": %q, "args": []}`, "return String("+expression+")"))
	require.NoError(b.t, err)
	return value
}

func (b *browser) element(selector string) string {
	b.t.Helper()
	found, err := webDriver[map[string]string](b, http.MethodPost, "/element", fmt.Sprintf(`{"using": "css selector", "value": %q}`, selector))
	require.NoError(b.t, err)
	const idKey = "element-6066-11e4-a52e-4f735466cecf" // The WebDriver standard fixes it.
	return "/element/" + found[idKey]
}

func (b *browser) click(selector string) { b.post(b.element(selector)+"/click", "{}") }

func (b *browser) write(selector, text string) {
	b.post(b.element(selector)+"/value", fmt.Sprintf(`{"text": %q}`, text))
}

// The WebDriver standard fixes these keys' characters.
const keyTab, keyEnter, keyEscape, keyRight, keyDown = "\ue004", "\ue007", "\ue00c", "\ue014", "\ue015"

// press types wherever the focus is, and waits for the page.
func (b *browser) press(keys string) {
	b.t.Helper()
	for _, key := range keys {
		b.post("/actions", fmt.Sprintf(`{"actions": [{"type": "key", "id": "keys", "actions": [{"type": "keyDown", "value": %+q}, {"type": "keyUp", "value": %+[1]q}]}]}`, string(key)))
		b.settled()
	}
}

// focus is the title, ID or text of the element that has the focus.
func (b *browser) focus() string {
	return b.evaluate(`(e => e.title || e.id || e.innerText)(document.activeElement)`)
}

// resize emulates a screen, since a real window cannot be as narrow as a phone.
func (b *browser) resize(width, height int) {
	b.post("/goog/cdp/execute", fmt.Sprintf(`{"cmd": "Emulation.setDeviceMetricsOverride", "params": {"width": %d, "height": %d, "deviceScaleFactor": 1, "mobile": false}}`, width, height))
}

// visit loads the page anew, which must succeed.
func (b *browser) visit(url string) {
	b.t.Helper()
	b.open("about:blank")
	b.open(url)
	require.True(b.t, b.settled(), b.text("#failure"))
}

// follow clicks, and waits for the page, which must succeed.
func (b *browser) follow(selector string) {
	b.t.Helper()
	b.click(selector)
	require.True(b.t, b.settled(), b.text("#failure"))
}

// awaitText refreshes the page until an element's text matches.
func (b *browser) awaitText(selector, pattern string) {
	b.t.Helper()
	awaitThat(b.t, selector+" to match "+pattern, func() error {
		b.click("#refresh")
		if b.settled(); !regexp.MustCompile(pattern).MatchString(b.text(selector)) {
			return fmt.Errorf("the page says %s", b.text("body"))
		}
		return nil
	})
}

func (b *browser) has(selector string) bool {
	return b.evaluate(fmt.Sprintf("document.querySelector(%q) !== null", selector)) == "true"
}

// text is empty if there is no such element.
func (b *browser) text(selector string) string {
	return b.evaluate(fmt.Sprintf(`document.querySelector(%q)?.innerText ?? ""`, selector))
}

// settled waits for the page's requests, and says whether they succeeded.
func (b *browser) settled() bool {
	b.t.Helper()
	var state string
	awaitThat(b.t, "the page", func() error {
		if state = b.evaluate(`document.body.dataset.shown === location.hash ? document.body.dataset.state : "at another address"`); state != "loaded" && state != "failed" {
			return fmt.Errorf("it is %s", state)
		}
		return nil
	})
	return state == "loaded"
}

// screenshot saves the window in the folder NETREAP_SCREENSHOTS, if that is set.
func (b *browser) screenshot(name string) {
	b.t.Helper()
	if dir := os.Getenv("NETREAP_SCREENSHOTS"); dir != "" {
		image, err := webDriver[[]byte](b, http.MethodGet, "/screenshot", "")
		require.NoError(b.t, err)
		require.NoError(b.t, os.WriteFile(filepath.Join(dir, name+".png"), image, 0o644))
	}
}
