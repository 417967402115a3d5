// Package pki is the certificate authority of one cluster, and the key files of its machines.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"time"

	"github.com/google/renameio/v2"
)

const (
	// skew is how far a machine's clock may be behind the issuer's.
	skew          = 5 * time.Minute
	authorityLife = 30 * 365 * 24 * time.Hour
)

// Authority signs certificates. Its JSON is sent to a new server and kept in backups.
type Authority struct {
	// Certificate and Key are PEM.
	Certificate string `json:"certificate"`
	Key         string `json:"key"`
}

// NewAuthority makes a key and a certificate.
func NewAuthority(cluster string) (Authority, error) {
	key, text, err := newKey()
	if err != nil {
		return Authority{}, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "netreap " + cluster}, NotBefore: time.Now().Add(-skew), NotAfter: time.Now().Add(authorityLife),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return Authority{encode("CERTIFICATE", der), text}, err
}

func encode(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// Issue returns a client certificate for an etcd user, as PEM. Given a host, it is also a server certificate for that host.
func (a Authority) Issue(key crypto.PublicKey, user, host string, lifetime time.Duration) (string, error) {
	signer, err := tls.X509KeyPair([]byte(a.Certificate), []byte(a.Key))
	if err != nil {
		return "", fmt.Errorf("the cluster's authority: %w", err)
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: user}, NotBefore: time.Now().Add(-skew), NotAfter: time.Now().Add(lifetime),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if host != "" {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = []net.IP{ip}
		} else {
			template.DNSNames = []string{host}
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key, signer.PrivateKey)
	return encode("CERTIFICATE", der), err
}

// Read returns the first certificate in a PEM file.
func Read(path string) (*x509.Certificate, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, fmt.Errorf("%s: it holds no certificate", path)
	}
	certificate, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return certificate, nil
}

// Lifetime is how long a certificate was issued for.
func Lifetime(c *x509.Certificate) time.Duration { return c.NotAfter.Sub(c.NotBefore) - skew }

// Due says whether half of a certificate's life is over.
func Due(c *x509.Certificate) bool { return time.Until(c.NotAfter) < Lifetime(c)/2 }

// Fingerprint is the SHA-256 of a public key, in hex.
func Fingerprint(subjectPublicKeyInfo []byte) string {
	return fmt.Sprintf("%x", sha256.Sum256(subjectPublicKeyInfo))
}

// ReadFingerprint is the Fingerprint of the key of the certificate in a file.
func ReadFingerprint(path string) (string, error) {
	certificate, err := Read(path)
	if err != nil {
		return "", err
	}
	return Fingerprint(certificate.RawSubjectPublicKeyInfo), nil
}

// Verify says whether the authority has issued a certificate for that use, and it was valid at that time.
func Verify(c, authority *x509.Certificate, use x509.ExtKeyUsage, at time.Time) error {
	roots := x509.NewCertPool()
	roots.AddCert(authority)
	_, err := c.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{use}, CurrentTime: at})
	return err
}

func newKey() (*ecdsa.PrivateKey, string, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, "", err
	}
	der, err := x509.MarshalECPrivateKey(key)
	return key, encode("EC PRIVATE KEY", der), err
}

// Key reads the key in a file, which it makes if there is none.
func Key(path string) (crypto.Signer, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		key, text, err := newKey()
		if err == nil {
			err = renameio.WriteFile(path, []byte(text), 0o600)
		}
		return key, err
	} else if err != nil {
		return nil, err
	}
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, fmt.Errorf("%s holds no key", path)
	}
	return x509.ParseECPrivateKey(block.Bytes)
}

// Request returns a certificate request, which proves that the sender holds the key in a file. It makes that key if there is none.
func Request(keyPath string) ([]byte, error) {
	key, err := Key(keyPath)
	if err != nil {
		return nil, err
	}
	return x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
}

// ParseRequest reads a certificate request, and checks its signature. Trust nothing in it but the key.
func ParseRequest(der []byte) (*x509.CertificateRequest, error) {
	request, err := x509.ParseCertificateRequest(der)
	if err == nil {
		err = request.CheckSignature()
	}
	return request, err
}
