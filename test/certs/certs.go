// Package certs issues the TLS certificates that tests use.
package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// validity is how long a new certificate lasts by default. Every certificate starts validity plus one hour before its end.
const validity = 24 * time.Hour

// Authority is a certificate authority. It is valid for a day.
type Authority struct {
	// PEM is its own certificate.
	PEM string

	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// NewAuthority makes a self-signed authority.
func NewAuthority(tb testing.TB, name string) *Authority {
	tb.Helper()
	ca := &Authority{key: newKey(tb), cert: &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}}
	ca.PEM = ca.sign(tb, ca.cert, ca.key, time.Now().Add(validity))
	return ca
}

// Issue makes a key, and a certificate for both ends of a connection. The name
// is its common name, which etcd takes as the user's, and its DNS name.
func (ca *Authority) Issue(tb testing.TB, name string, addr netip.Addr) (certPEM, keyPEM string) {
	tb.Helper()
	return ca.IssueUntil(tb, name, addr, time.Now().Add(validity))
}

// IssueUntil is Issue for a certificate that ends at until, which may have passed.
func (ca *Authority) IssueUntil(tb testing.TB, name string, addr netip.Addr, until time.Time) (certPEM, keyPEM string) {
	tb.Helper()
	key := newKey(tb)
	secret, err := x509.MarshalECPrivateKey(key)
	require.NoError(tb, err)
	leaf := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, IPAddresses: []net.IP{addr.AsSlice()},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	return ca.sign(tb, leaf, key, until), encode("EC PRIVATE KEY", secret)
}

func (ca *Authority) sign(tb testing.TB, template *x509.Certificate, key *ecdsa.PrivateKey, until time.Time) string {
	tb.Helper()
	template.NotBefore, template.NotAfter = until.Add(-validity-time.Hour), until
	der, err := x509.CreateCertificate(rand.Reader, template, ca.cert, key.Public(), ca.key)
	require.NoError(tb, err)
	return encode("CERTIFICATE", der)
}

func newKey(tb testing.TB) *ecdsa.PrivateKey {
	tb.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(tb, err)
	return key
}

func encode(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}
