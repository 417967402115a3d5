package enrol

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/netreap/netreap/pkg/host"
	"github.com/netreap/netreap/pkg/server/pki"
)

// Machine is the folder of a client's or an author's files.
type Machine string

// ClientDir is a client's folder. It is also mounted in the containers of the agent and the operator.
const ClientDir Machine = "/etc/cilium"

func (m Machine) own(name string) string { return filepath.Join(string(m), "joined", name) }

// EtcdConfig is the path of the file that names the servers.
func (m Machine) EtcdConfig() string { return filepath.Join(string(m), "etcd.yaml") }

// Settings is the path of netreap's config file.
func (m Machine) Settings() string { return filepath.Join(string(m), "netreap.yaml") }

// Written knows which files are as netreap wrote them.
func (m Machine) Written() host.Written { return host.Written(m.own("written.json")) }

// Certificate fails with fs.ErrNotExist if the machine has not joined.
func (m Machine) Certificate() (*x509.Certificate, error) { return pki.Read(m.own("client.pem")) }

// Role is the one in its certificate, or empty.
func (m Machine) Role() Role {
	certificate, err := m.Certificate()
	if err != nil {
		return ""
	}
	role, _, _ := strings.Cut(certificate.Subject.CommonName, ":")
	return Role(role)
}

// Pin is the fingerprint of the authority of the cluster that the machine has joined, or empty.
func (m Machine) Pin() string {
	pin, _ := pki.ReadFingerprint(m.own("ca.pem")) // A machine that has not joined has no such file.
	return pin
}

// EtcdFile is what EtcdConfig should hold.
func (m Machine) EtcdFile(servers []string) host.File {
	return host.File{Path: m.EtcdConfig(), Text: EtcdConfig(servers, m.own("ca.pem"), m.own("client.pem"), m.own("client-key.pem"))}
}

// Join gets a certificate with a token. A preview only asks whether it would.
// A machine that joins again gets a new key, so that its old certificate does not become valid again.
func (m Machine) Join(ctx context.Context, server string, token Token, name string, preview bool) (Answer, error) {
	request, next := Request{Token: token.Reveal(), Role: token.Role, Name: name, Preview: preview}, m.own("next-key.pem")
	// The new key is kept if the answer is lost, so that the server knows the next attempt and counts no second use of the token.
	if _, err := os.Stat(next); err == nil || !preview {
		if err = os.MkdirAll(m.own(""), 0o700); err == nil {
			request.Key, err = pki.Request(next)
		}
		if err != nil {
			return Answer{}, err
		}
	}
	answer, err := Asker{Pin: token.Pin}.Ask(ctx, []string{server}, JoinPath, request)
	if err != nil || preview {
		return answer, err
	}
	if err := errors.Join(renameio.WriteFile(m.own("ca.pem"), []byte(answer.Authority.Certificate), 0o644), m.keep(answer)); err != nil {
		return answer, err
	}
	return answer, os.Rename(next, m.own("client-key.pem"))
}

func (m Machine) keep(answer Answer) error {
	if answer.Certificate != "" {
		if err := renameio.WriteFile(m.own("client.pem"), []byte(answer.Certificate), 0o644); err != nil {
			return err
		}
	}
	servers, err := json.Marshal(answer.Servers)
	if before, _ := os.ReadFile(m.own("servers.json")); err != nil || string(before) == string(servers) {
		return err
	}
	return renameio.WriteFile(m.own("servers.json"), servers, 0o644)
}

// Ask sends a request to renew, with the machine's certificate, to those servers or else the known ones. It changes no file.
func (m Machine) Ask(ctx context.Context, preview bool, servers ...string) (Answer, error) {
	identity, err := tls.LoadX509KeyPair(m.own("client.pem"), m.own("client-key.pem"))
	if errors.Is(err, fs.ErrNotExist) {
		return Answer{}, Refusef("%s has no certificate: run `netreap join`", string(m))
	} else if errors.Is(err, fs.ErrPermission) {
		return Answer{}, err
	} else if err != nil {
		return Answer{}, Refusef("the certificate in %s is damaged, so join again: %s", m.own(""), err.Error())
	}
	if len(servers) == 0 {
		text, err := os.ReadFile(m.own("servers.json"))
		if err := errors.Join(err, json.Unmarshal(text, &servers)); err != nil {
			return Answer{}, fmt.Errorf("the list of servers: %w", err)
		}
		rand.Shuffle(len(servers), func(i, j int) { servers[i], servers[j] = servers[j], servers[i] })
	}
	return Asker{m.Pin(), &identity}.Ask(ctx, servers, RenewPath, Request{Preview: preview})
}

// Refresh brings the list of servers up to date, and renews the certificate if that is due.
// The key stays, so that one rename replaces all, and a reader never finds a pair that does not match.
func (m Machine) Refresh(ctx context.Context, servers ...string) (Answer, error) {
	certificate, err := m.Certificate()
	answer, err := m.Ask(ctx, err == nil && !pki.Due(certificate), servers...)
	if err == nil {
		err = m.keep(answer)
	}
	if err == nil {
		_, err = m.Written().Write(m.EtcdFile(answer.Servers))
	}
	return answer, err
}
