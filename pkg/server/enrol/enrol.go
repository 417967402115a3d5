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

// A server's ports: etcd's two, and Port for HTTPS, which serves the two paths.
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
	// Lifetime is how long each certificate lasts.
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
	// Address is set only by a server that joins.
	Address string `json:"address,omitempty"`
	// Preview asks whether the request would be granted. The answer has no certificate, and no use of the token is counted.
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

// Refusal is the reason why a server denies a request. Any other server would deny it too.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Refusef makes a Refusal.
func Refusef(format string, args ...any) error { return Refusal(fmt.Sprintf(format, args...)) }

// Asker sends requests, but only to servers whose authority has the fingerprint Pin.
type Asker struct {
	Pin string
	// Identity is the machine's certificate. Only a renewal needs it.
	Identity *tls.Certificate
}

// verify does not check the host's name, since the authority issues server certificates only to the cluster's servers.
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
			server = net.JoinHostPort(Host(server), Port)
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

// URLs returns the HTTPS URL of that port on each host.
func URLs(port string, hosts ...string) (urls []string) {
	for _, host := range hosts {
		urls = append(urls, "https://"+net.JoinHostPort(host, port))
	}
	return urls
}

// Host is a server's address as a user gives it, less any port and the brackets of an IPv6 address.
func Host(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		return host
	}
	return strings.Trim(address, "[]")
}

// EtcdConfig is the text of the file by which an agent, an operator or a command reaches the servers.
// authority, certificate and key are paths.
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

// Settings is the text of netreap's config file. Given the path of an EtcdConfig, it names the kvstore, so that no agent has to.
func (c Cluster) Settings(etcdConfig string) string {
	text := fmt.Sprintf("allow-checks: true\nservices: true\nservice-cidr: %s\nflows: true\n", c.ServiceCIDR)
	if etcdConfig != "" {
		text += fmt.Sprintf("cluster-name: %q\nkvstore: etcd\nkvstore-opts: {etcd.config: %q}\n", c.Name, etcdConfig)
	}
	return text
}
