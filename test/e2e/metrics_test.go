//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/test/lab"
)

func fetchMetrics(t *testing.T, host *lab.Host, path string) (status int, body string) {
	t.Helper()
	return getFrom(t, host, "http://"+observedMetrics+path)
}

// awaitSum waits until the series that start with prefix have, over all nodes, a sum that want accepts.
func (s *site) awaitSum(t *testing.T, prefix string, want func(float64) bool) {
	t.Helper()
	awaitThat(t, prefix, func() error {
		var sum float64
		var lines []string
		for _, node := range s.Nodes {
			_, text := fetchMetrics(t, node.Host, "/metrics")
			for line := range strings.Lines(text) {
				if fields := strings.Fields(line); strings.HasPrefix(line, prefix) {
					value, err := strconv.ParseFloat(fields[len(fields)-1], 64)
					require.NoError(t, err)
					sum, lines = sum+value, append(lines, line)
				}
			}
		}
		if !want(sum) {
			return fmt.Errorf("they are %q", lines)
		}
		return nil
	})
}

func exactly(want float64) func(float64) bool { return func(got float64) bool { return got == want } }
func positive(got float64) bool               { return got > 0 }

func (s *site) testMetrics(t *testing.T) {
	for _, path := range []string{"/healthz", "/readyz"} {
		status, body := fetchMetrics(t, s.Nodes[0].Host, path)
		assert.Equal(t, http.StatusOK, status, body)
	}
	status, _ := fetchMetrics(t, s.Nodes[0].Host, "/v1/status")
	assert.Equal(t, http.StatusNotFound, status, "the API is not on the port that may be exposed")

	s.put(t, "torn", "{")
	s.awaitSum(t, "netreap_policies_refused ", exactly(2))
	s.awaitSum(t, `netreap_findings{check="policy-refused"}`, exactly(1))
	s.awaitSum(t, "netreap_leader{", exactly(1))
	s.awaitSum(t, "netreap_endpoints ", exactly(5))
	s.awaitSum(t, "netreap_endpoints_unlabelled ", exactly(0))
	s.awaitSum(t, "netreap_label_delay_seconds_count ", positive)
	s.awaitSum(t, "netreap_policy_last_lag_seconds ", positive)

	var served string
	scrape := func() {
		for _, node := range s.Nodes {
			_, text := fetchMetrics(t, node.Host, "/metrics")
			served += text
		}
	}
	scrape()
	// With the metrics on loopback the job's check fails, so an update in place would stop at the first node.
	restart := func(args ...string) {
		require.NoError(t, s.StopOperator(t.Context()))
		require.NoError(t, s.RunOperator(t.Context(), slices.Concat(s.args, args)...))
		for _, node := range s.Nodes {
			awaitThat(t, "the metrics", func() error { return node.Probe(netip.MustParseAddrPort(observedMetrics)) })
		}
		s.awaitSum(t, "netreap_ready ", exactly(2))
	}
	// Some series are there only with these.
	restart("--services", "--flows")
	defer restart()
	scrape()
	for _, name := range []string{`"web"`, `"friend"`, `"torn"`, s.web.ID, s.web.Addr.String()} {
		assert.NotContains(t, served, name, "no label comes from a job or a policy")
	}
	for _, file := range []string{"alerts.yaml", "dashboard.json"} {
		queries := regexp.MustCompile(`(?m)expr"?: .*$`).FindAllString(shippedFile(t, "nomad/monitoring/"+file), -1)
		require.NotEmpty(t, queries)
		for _, query := range queries {
			checkQuery(t, query, served)
		}
	}
}

func (s *site) testBusyPortIsRetried(t *testing.T) {
	var taken net.Listener
	require.NoError(t, s.Hub.Netns().Do(func() (err error) {
		taken, err = new(net.ListenConfig).Listen(t.Context(), "tcp", observedMetrics)
		return err
	}))
	operator, err := s.Hub.SpawnNetreap("busy", withEtcdConfig(s.Lab, "--role=cluster", "--cluster-name=busy", "--gc-dry-run")...)
	require.NoError(t, err)
	defer func() { require.NoError(t, operator.Stop()) }()
	awaitThat(t, "the complaint, and the work going on", func() error {
		if log := operator.Log(); !strings.Contains(log, "address already in use") || !strings.Contains(log, "is the leader") {
			return fmt.Errorf("the log is %s", log)
		}
		return nil
	})
	require.NoError(t, taken.Close())
	awaitThat(t, "the port", func() error { return s.Hub.Probe(netip.MustParseAddrPort(observedMetrics)) })
	status, body := fetchMetrics(t, s.Hub, "/readyz")
	assert.Equal(t, http.StatusOK, status, body)
}

// checkQuery holds a query's metrics, and the labels that it matches or groups by, to those served.
func checkQuery(t *testing.T, query, served string) {
	t.Helper()
	var series string
	for _, name := range regexp.MustCompile(`\b(netreap|process|go)_\w+`).FindAllString(query, -1) {
		found := regexp.MustCompile(`(?m)^`+name+`[{ ].*$`).FindAllString(served, -1)
		assert.NotEmpty(t, found, "%s is not served, in %s", name, query)
		series += strings.Join(found, "\n")
	}
	for _, match := range regexp.MustCompile(`by \(([^)]*)\)|(\w+)(?:=|!=|!~)~?\\?"`).FindAllStringSubmatch(query, -1) {
		for label := range strings.SplitSeq(match[1]+match[2], ", ") {
			if !slices.Contains([]string{"job", "instance"}, label) {
				assert.Regexp(t, `[{,]`+label+`="`, series, "in %s", query)
			}
		}
	}
}
