package diagnose

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	consulapi "github.com/hashicorp/consul/api"
	"go.yaml.in/yaml/v3"

	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/store/consul"
	"github.com/netreap/netreap/pkg/store/etcd"
)

// peer is a server, with the settings by which it is reached.
type peer struct {
	name, address, ca, certificate string
	// expired says that the client's certificate is known to have expired.
	expired bool
}

// consulCertificateExpired reads the client's certificate, since an older Consul says only "bad certificate" of an expired one.
func consulCertificateExpired(options map[string]string) bool {
	files := consulapi.DefaultConfig().TLSConfig
	if data, err := os.ReadFile(options["consul.tlsconfig"]); err == nil && yaml.Unmarshal(data, &files) != nil {
		return false
	}
	pair, err := tls.LoadX509KeyPair(files.CertFile, files.KeyFile)
	return err == nil && time.Now().After(pair.Leaf.NotAfter)
}

func peerOf(kind string) peer {
	switch kind {
	case etcd.Kind:
		return peer{"etcd", "the endpoints in etcd.config", "trusted-ca-file in etcd.config", "cert-file and key-file in etcd.config", false}
	case consul.Kind:
		return peer{"Consul", "consul.address or CONSUL_HTTP_ADDR", "CONSUL_CACERT or cafile in consul.tlsconfig", "CONSUL_CLIENT_CERT and CONSUL_CLIENT_KEY, or certfile and keyfile in consul.tlsconfig", false}
	}
	return peer{"Nomad", "NOMAD_ADDR", "NOMAD_CACERT", "NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY", false}
}

// classify says why a connection failed. It goes by the error's text, since gRPC keeps nothing else.
func (p peer) classify(err error) (check Check, problem, fix string) {
	says := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(err.Error(), phrase) })
	}
	switch {
	case says("HTTP response to HTTPS client", "does not look like a TLS handshake"),
		says("authentication handshake failed") && says("EOF", "connection reset"):
		return TLSNotOffered, "it does not answer TLS on this port", "use http:// or its TLS port in " + p.address
	case says("HTTP request to an HTTPS server", `malformed HTTP response "\x15\x03`):
		return TLSRequired, "it was sent plain HTTP on a TLS port", fmt.Sprintf("use https:// in %s, and set %s", p.address, p.ca)
	case says("signed by unknown authority"):
		return TLSUnknownCA, "its certificate is from an unknown CA", fmt.Sprintf("set %s to the CA that signed it", p.ca)
	case says("certificate has expired or is not yet valid"):
		return TLSExpired, "its certificate has expired, or is not valid yet", "renew the server's certificate, and check both clocks"
	case says("tls: expired certificate"), says("tls: bad certificate") && p.expired:
		return TLSExpired, "the client's certificate for it has expired", fmt.Sprintf("renew %s, and check both clocks", p.certificate)
	case says("certificate is valid for", "certificate is not valid for any names", "doesn't contain any IP SANs"):
		return TLSName, "its certificate is for another name", "use a name from the certificate in " + p.address
	case says("tls: certificate required", "tls: bad certificate", "tls: unknown certificate"):
		return TLSClient, "it refuses the client's certificate, or the lack of one", fmt.Sprintf("set %s to a certificate from its CA", p.certificate)
	case says("server preface") && says("EOF", "connection reset"):
		return TLSRequired, "it closes the connection unanswered, as a TLS port does with plain HTTP", fmt.Sprintf("use https:// in %s, and set %s", p.address, p.ca)
	}
	return Unreachable, "it does not answer", fmt.Sprintf("check that it runs and has a leader, and check %s", p.address)
}

// reach says whether ping succeeds, and otherwise adds a finding that says why not.
func (r *run) reach(ctx context.Context, p peer, ping func(context.Context) error) bool {
	// A server that refuses a handshake may reset the connection before its reason is read.
	const tries = 8
	for try := 1; ; try++ {
		err := promptly(ctx, ping)
		if err == nil {
			return true
		}
		check, problem, fix := p.classify(err)
		cutShort := slices.ContainsFunc([]string{"connection reset", "broken pipe", "EOF", "closed"}, func(word string) bool { return strings.Contains(err.Error(), word) })
		if !cutShort || try == tries || !pause.For(ctx, 200*time.Millisecond) {
			r.find(check, p.name, problem+": "+err.Error(), fix)
			return false
		}
	}
}
