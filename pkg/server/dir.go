// Package server is `netreap server`: an embedded etcd, with the authority, tokens and backups that make it run by itself.
package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/google/renameio/v2"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	clientyaml "go.etcd.io/etcd/client/v3/yaml"
	"go.uber.org/zap"

	"github.com/netreap/netreap/pkg/host"
	"github.com/netreap/netreap/pkg/server/enrol"
	"github.com/netreap/netreap/pkg/server/pki"
)

// Dir holds all of a server's files.
type Dir string

// DefaultDir is the one that the unit uses.
const DefaultDir Dir = "/var/lib/netreap-server"

// ErrNoServer means that a Dir holds no server's files, or that this user may not read them.
var ErrNoServer = errors.New("this machine is no server: run the command on one, as root, or see `netreap server init`")

// Config is a server's settings. Its JSON is a stored format.
type Config struct {
	Cluster enrol.Cluster `json:"cluster"`
	Name    string        `json:"name"`
	// Address is the IP address or DNS name by which all other machines reach it.
	Address string `json:"address"`
	// Peers is etcd's initial cluster, for a server that has joined others. etcd reads it only at its first start.
	Peers string `json:"peers,omitempty"`
	// Quota limits etcd's database, in bytes. 0 means defaultQuota.
	Quota int64 `json:"quota,omitempty"`
}

var (
	nameForm = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,99}$`)
	hostForm = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9.-]{0,252}$`)
)

func checkName(name string) error {
	if !nameForm.MatchString(name) {
		return enrol.Refusef("the name %s will not do: give --name, with up to 100 letters, digits and .-_@", fmt.Sprintf("%.100q", name))
	}
	return nil
}

func (c Config) check() error {
	if ip := net.ParseIP(c.Address); ip == nil && !hostForm.MatchString(c.Address) || ip.IsUnspecified() {
		return enrol.Refusef("the address %s will not do: give --address, an IP address or a DNS name with no port", fmt.Sprintf("%.100q", c.Address))
	}
	return checkName(c.Name)
}

func (c Config) url(port string) string { return enrol.URLs(port, c.Address)[0] }

// listenAddress uses Address if the machine has that IP address. If it is a DNS name or is behind NAT, the server listens on all addresses.
func (c Config) listenAddress(port string) string {
	if net.ParseIP(c.Address) != nil {
		if probe, err := net.Listen("tcp", net.JoinHostPort(c.Address, "0")); err == nil && probe.Close() == nil {
			return net.JoinHostPort(c.Address, port)
		}
	}
	return net.JoinHostPort("0.0.0.0", port)
}

// checkPorts reports a port that is taken, which would otherwise show only when the unit fails to start.
func (c Config) checkPorts() error {
	for _, port := range []string{enrol.ClientPort, enrol.PeerPort, enrol.Port} {
		probe, err := net.Listen("tcp", c.listenAddress(port))
		if err == nil {
			err = probe.Close()
		}
		if err != nil {
			return fmt.Errorf("a server needs the TCP ports 2379, 2380 and 2382: %w", err)
		}
	}
	return nil
}

// Path returns the path of a file in the folder.
func (d Dir) Path(name string) string { return filepath.Join(string(d), name) }

// Settings is the config file with which commands on the server need no flags.
func (d Dir) Settings() string { return d.Path("netreap.yaml") }

// Written knows which files are as netreap wrote them.
func (d Dir) Written() host.Written { return host.Written(d.Path("written.json")) }

// Config reads the server's settings. It fails with ErrNoServer if there are none.
func (d Dir) Config() (c Config, err error) {
	text, err := os.ReadFile(d.Path("server.json"))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return c, ErrNoServer
	} else if err == nil {
		err = json.Unmarshal(text, &c)
	}
	if err != nil {
		return c, fmt.Errorf("%s: %w", d.Path("server.json"), err)
	}
	return c, nil
}

func (d Dir) authority() (pki.Authority, error) {
	certificate, errCertificate := os.ReadFile(d.Path("ca.pem"))
	key, errKey := os.ReadFile(d.Path("ca-key.pem"))
	return pki.Authority{Certificate: string(certificate), Key: string(key)}, errors.Join(errCertificate, errKey)
}

func (d Dir) pin() (string, error) { return pki.ReadFingerprint(d.Path("ca.pem")) }

func (d Dir) write(name, text string) error {
	return renameio.WriteFile(d.Path(name), []byte(text), 0o600)
}

// save writes a server's files. server.json comes last, so that a folder which has it is complete.
func (d Dir) save(c Config, authority pki.Authority, servers []string) error {
	text, err := json.MarshalIndent(c, "", "  ")
	if err := errors.Join(err, d.write("ca-key.pem", authority.Key), d.write("ca.pem", authority.Certificate)); err != nil {
		return err
	}
	_, err = d.Written().Write(host.File{Path: d.Settings(), Text: c.Cluster.Settings(d.Path("root-etcd.yaml"))})
	if err := errors.Join(err, d.renew(c, true), d.listServers(servers)); err != nil {
		return err
	}
	return d.write("server.json", string(text)+"\n")
}

// users are the etcd users whose certificates a server issues to itself. Root's is also its certificate as a server and as a peer.
var users = []string{rootUser, leaderUser}

func (d Dir) listServers(servers []string) (err error) {
	for _, user := range users {
		text := enrol.EtcdConfig(servers, d.Path("ca.pem"), d.Path(user+".pem"), d.Path(user+"-key.pem"))
		_, failure := d.Written().Write(host.File{Path: d.Path(user + "-etcd.yaml"), Text: text})
		err = errors.Join(err, failure)
	}
	return err
}

// LeaderEtcdConfig is the path of the file by which the leader on a server reaches etcd.
func (d Dir) LeaderEtcdConfig() string { return d.Path(leaderUser + "-etcd.yaml") }

// renew issues the server's own certificates: those that are due, or with always all of them.
// Nothing has to restart, since etcd and its clients read the files for each new connection.
func (d Dir) renew(c Config, always bool) error {
	for _, user := range users {
		if current, err := pki.Read(d.Path(user + ".pem")); !always && err == nil && !pki.Due(current) && current.NotBefore.Before(time.Now()) {
			continue
		}
		authority, errAuthority := d.authority()
		key, errKey := pki.Key(d.Path(user + "-key.pem"))
		if err := errors.Join(errAuthority, errKey); err != nil {
			return err
		}
		serves := ""
		if user == rootUser {
			serves = c.Address
		}
		certificate, err := authority.Issue(key.Public(), user, serves, time.Duration(c.Cluster.Lifetime))
		if err == nil {
			err = d.write(user+".pem", certificate)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d Dir) tlsFiles() transport.TLSInfo {
	return transport.TLSInfo{CertFile: d.Path(rootUser + ".pem"), KeyFile: d.Path(rootUser + "-key.pem"), TrustedCAFile: d.Path("ca.pem"), ClientCertAuth: true}
}

// connect returns an etcd client with every right. With no endpoints it uses all the known members.
func (d Dir) connect(ctx context.Context, endpoints ...string) (*clientv3.Client, error) {
	if len(endpoints) == 0 {
		listed, err := clientyaml.NewConfig(d.Path(rootUser + "-etcd.yaml"))
		if err != nil {
			return nil, err
		}
		endpoints = listed.Endpoints
	}
	files := d.tlsFiles()
	config, err := files.ClientConfig()
	if err != nil {
		return nil, err
	}
	return clientv3.New(clientv3.Config{Context: ctx, Endpoints: endpoints, TLS: config, Logger: zap.NewNop(), DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: 5 * time.Second})
}

// lock fails while a server runs on the folder, which it makes if need be.
func (d Dir) lock() (unlock func(), err error) {
	if err := errors.Join(os.MkdirAll(string(d), 0o700), os.Chmod(string(d), 0o700)); err != nil {
		return nil, err
	}
	file, err := fileutil.TryLockFile(d.Path("lock"), os.O_WRONLY|os.O_CREATE, 0o600)
	if errors.Is(err, fileutil.ErrLocked) {
		return nil, fmt.Errorf("a server is running on %s: stop it first", d)
	} else if err != nil {
		return nil, err
	}
	return func() { _ = file.Close() }, nil
}

// claim takes the lock for a server that is being set up, and checks that its ports are free.
func (d Dir) claim(c Config) (unlock func(), err error) {
	if unlock, err = d.lock(); err != nil {
		return nil, err
	}
	if err := c.checkPorts(); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

func (d Dir) hasData() bool { return fileutil.Exist(d.Path("etcd/member/wal")) }

// setDataAside renames etcd's folder. It does not delete it, since that may be the last copy of the data.
func (d Dir) setDataAside() error {
	if err := os.RemoveAll(d.Path(startedMark)); err != nil {
		return err
	}
	err := os.Rename(d.Path("etcd"), d.Path("etcd-until-"+time.Now().UTC().Format("20060102T150405.000Z")))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
