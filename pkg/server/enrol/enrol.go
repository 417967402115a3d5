// Package enrol is how a machine joins a cluster of `netreap server`, and renews its certificate.
package enrol

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"github.com/netreap/netreap/pkg/server/pki"
)

// A server's ports, and the paths on the last.
const (
	ClientPort, PeerPort, Port = "2379", "2380", "2382"
	JoinPath, RenewPath        = "/v1/join", "/v1/renew"
)

// MostBytes bounds a request and an answer.
const MostBytes = 64 << 10

// Cluster is what `server init` has decided for every machine.
type Cluster struct {
	Name        string       `json:"name"`
	IPv4Pool    netip.Prefix `json:"ipv4Pool"`
	IPv6Pool    netip.Prefix `json:"ipv6Pool,omitzero"`
	ServiceCIDR netip.Prefix `json:"serviceCIDR"`
	// Lead says that the servers do the leader's work, and clients may not.
	Lead bool `json:"lead,omitempty"`
	// Lifetime is that of each certificate.
	Lifetime model.Duration `json:"certificateLifetime"`
	// Each server makes a backup every BackupInterval, unless that is 0, and keeps BackupsKept.
	BackupInterval model.Duration `json:"backupInterval"`
	BackupsKept    uint           `json:"backupsKept"`
}

// Request asks to join, or to renew.
type Request struct {
	Token string `json:"token,omitempty"`
	Role  Role   `json:"role,omitempty"`
	Name  string `json:"name,omitempty"`
	// Key is from pki.Request.
	Key []byte `json:"key,omitempty"`
	// Address is a new server's.
	Address string `json:"address,omitempty"`
	// Preview asks only whether it would be granted, and for the cluster. It uses no token up.
	Preview bool `json:"preview,omitempty"`
}

// Answer grants a Request.
type Answer struct {
	Cluster Cluster `json:"cluster"`
	// Servers are the hosts of the voting members.
	Servers []string `json:"servers"`
	// Authority has its key only for a new server, which makes its own certificates.
	Authority   pki.Authority `json:"authority"`
	Certificate string        `json:"certificate,omitempty"`
	// Peers is etcd's initial cluster, for a new server.
	Peers string `json:"peers,omitempty"`
}

// Refusal is a server's reason. To ask another would not help.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Refusef makes a Refusal.
func Refusef(format string, args ...any) error { return Refusal(fmt.Sprintf(format, args...)) }

// Asker talks only to the servers of the authority with that fingerprint.
type Asker struct {
	Pin string
	// Identity is set to renew.
	Identity *tls.Certificate
}

// verify needs no name, since the authority lets only its own servers serve.
func (a Asker) verify(state tls.ConnectionState) error {
	for _, authority := range state.PeerCertificates[1:] {
		if pki.Fingerprint(authority.RawSubjectPublicKeyInfo) == a.Pin {
			return pki.Verify(state.PeerCertificates[0], authority, x509.ExtKeyUsageServerAuth, time.Now())
		}
	}
	return errors.New("it is a server of another cluster, so nothing was sent to it")
}

// Ask tries the servers in turn. Each is a host, with a port if that is not Port.
func (a Asker) Ask(ctx context.Context, servers []string, path string, request Request) (answer Answer, err error) {
	config := &tls.Config{MinVersion: tls.VersionTLS13, InsecureSkipVerify: true, VerifyConnection: a.verify}
	if a.Identity != nil {
		config.Certificates = []tls.Certificate{*a.Identity}
	}
	const connect, whole = 5 * time.Second, time.Minute
	client := &http.Client{Timeout: whole, Transport: &http.Transport{
		TLSClientConfig: config, DisableKeepAlives: true, DialContext: (&net.Dialer{Timeout: connect}).DialContext, TLSHandshakeTimeout: connect,
	}}
	body, err := json.Marshal(request)
	if err != nil {
		return answer, err
	}
	failures := []error{errors.New("no server has answered")}
	for _, server := range servers {
		if _, _, err := net.SplitHostPort(server); err != nil {
			server = net.JoinHostPort(strings.Trim(server, "[]"), Port)
		}
		answer, err = post(ctx, client, "https://"+server+path, body)
		if _, refused := errors.AsType[Refusal](err); refused || err == nil {
			return answer, err
		}
		failures = append(failures, err)
	}
	return answer, errors.Join(failures...)
}

func post(ctx context.Context, client *http.Client, url string, body []byte) (answer Answer, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	response, err := client.Do(request)
	if err != nil {
		return answer, err
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(io.LimitReader(response.Body, MostBytes))
	switch reason := strings.TrimSpace(string(text)); {
	case err != nil:
		return answer, err
	case response.StatusCode == http.StatusForbidden:
		return answer, Refusal(reason)
	case response.StatusCode != http.StatusOK:
		return answer, fmt.Errorf("%s: %s", request.Host, reason)
	}
	return answer, json.Unmarshal(text, &answer)
}

// URLs gives each host's with that port.
func URLs(port string, hosts ...string) (urls []string) {
	for _, host := range hosts {
		urls = append(urls, "https://"+net.JoinHostPort(host, port))
	}
	return urls
}

// EtcdConfig is the file by which an agent, an operator or a command reaches the servers. The others are paths.
func EtcdConfig(servers []string, authority, certificate, key string) string {
	return fmt.Sprintf(`# netreap keeps this list up to date, unless you edit the file.
endpoints: ["%s"]
# Each client asks for the members every 30 s.
auto-sync-interval: 30000000000
trusted-ca-file: %q
cert-file: %q
key-file: %q
`, strings.Join(URLs(ClientPort, servers...), `", "`), authority, certificate, key)
}

// Settings is a config file of netreap. With an etcdConfig it needs no agent.
func (c Cluster) Settings(etcdConfig string) string {
	text := fmt.Sprintf("allow-checks: true\nservices: true\nservice-cidr: %s\nflows: true\n", c.ServiceCIDR)
	if etcdConfig != "" {
		text += fmt.Sprintf("cluster-name: %q\nkvstore: etcd\nkvstore-opts: {etcd.config: %q}\n", c.Name, etcdConfig)
	}
	return text
}
