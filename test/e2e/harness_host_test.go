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
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/test/lab"
	"github.com/netreap/netreap/test/tools"
)

// shellOn runs a script that must succeed, and returns its standard output.
func shellOn(t *testing.T, host *lab.Host, script string) string {
	t.Helper()
	out, err := host.Run(t.Context(), "bash", "-o", "pipefail", "-ec", script)
	require.NoError(t, err, out)
	return out
}

func installFile(t *testing.T, host *lab.Host, path, text string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(host.Path(path)), 0o755))
	require.NoError(t, os.WriteFile(host.Path(path), []byte(text), 0o644))
}

func checkoutPath(t *testing.T, name string) string {
	t.Helper()
	root, err := tools.Root()
	require.NoError(t, err)
	return filepath.Join(root, name)
}

func shippedFile(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(checkoutPath(t, name))
	require.NoError(t, err)
	return string(text)
}

// answerOf reads what a command printed with -o json, and its exit status.
func answerOf[T any](stdout string, err error) (answer T, status int, failure error) {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status = exit.ExitCode()
	}
	if json.Unmarshal([]byte(stdout), &answer) != nil {
		return answer, status, errors.Join(fmt.Errorf("the output %q is no JSON", stdout), err)
	}
	return answer, status, nil
}

func clientOn(host *lab.Host) *http.Client {
	return &http.Client{Transport: &http.Transport{DialContext: host.Netns().DialContext, DisableKeepAlives: true}}
}

// getFrom makes an HTTP request from a host, which must get an answer.
func getFrom(t *testing.T, host *lab.Host, url string) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	response, err := clientOn(host).Do(request)
	require.NoError(t, err)
	data, err := io.ReadAll(response.Body)
	require.NoError(t, errors.Join(err, response.Body.Close()))
	return response.StatusCode, string(data)
}
