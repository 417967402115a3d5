package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/url"
	"os"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"golang.org/x/sync/errgroup"

	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/server/enrol"
)

const (
	defaultQuota = 8 << 30
	// restoredMark is a file that says that the tokens in etcd are from a backup.
	restoredMark = "restored"
	// startedMark is a file that says that etcd has run here, so that missing data has been lost.
	startedMark = "started"
)

// running is a server between its start and its end.
type running struct {
	*Admin
	log      *slog.Logger
	embedded *embed.Etcd
	guard    guard
}

func (d Dir) etcdConfig(c Config) *embed.Config {
	https := func(address string) []url.URL { return []url.URL{{Scheme: "https", Host: address}} }
	e := embed.NewConfig()
	e.Name, e.Dir = c.Name, d.Path("etcd")
	e.ListenClientUrls, e.AdvertiseClientUrls = https(c.listenAddress(enrol.ClientPort)), https(net.JoinHostPort(c.Address, enrol.ClientPort))
	e.ListenPeerUrls, e.AdvertisePeerUrls = https(c.listenAddress(enrol.PeerPort)), https(net.JoinHostPort(c.Address, enrol.PeerPort))
	// With HTTP on the same port, gRPC would go through Go's HTTP server, where one busy watch starves the others.
	e.ListenClientHttpUrls, e.EnableGRPCGateway = []url.URL{{Scheme: "unix", Path: d.Path("metrics.sock")}}, false
	e.ClientTLSInfo, e.PeerTLSInfo = d.tlsFiles(), d.tlsFiles()
	// A peer may be behind NAT, so its address is not checked. Its name is: only a server has a certificate for root.
	e.PeerTLSInfo.AllowedCNs, e.PeerTLSInfo.SkipClientSANVerify = []string{rootUser}, true
	e.InitialCluster = cmp.Or(c.Peers, c.Name+"="+c.url(enrol.PeerPort))
	if c.Peers != "" {
		e.ClusterState = embed.ClusterStateFlagExisting
	}
	e.AutoCompactionMode, e.AutoCompactionRetention = embed.CompactorModePeriodic, "30m"
	e.QuotaBackendBytes, e.MaxLearners, e.LogLevel = cmp.Or(c.Quota, defaultQuota), 2, "warn"
	return e
}

// Run serves until ctx ends, or etcd does.
func (d Dir) Run(ctx context.Context, log *slog.Logger) error {
	c, err := d.Config()
	if err != nil {
		return err
	}
	unlock, err := d.lock()
	if err != nil {
		return err
	}
	defer unlock()
	if err := d.renew(c, true); err != nil {
		return err
	}
	if _, err := os.Stat(d.Path(startedMark)); err == nil && !d.hasData() {
		// As a new cluster it would tell the clients that there are no policies.
		return fmt.Errorf("the data in %s is gone: use `netreap server join` or `netreap server restore`", d.Path("etcd"))
	}
	r := &running{log: log}
	if r.Admin, err = d.Admin(ctx); err != nil {
		return err
	}
	defer r.Close()
	config := d.etcdConfig(c)
	config.GRPCAdditionalServerOptions = r.guard.options()
	if r.embedded, err = embed.StartEtcd(config); err != nil {
		return fmt.Errorf("starting etcd: %w", err)
	}
	defer r.embedded.Close()
	r.guard.use(r.embedded.Server.AuthStore())
	if err := d.write(startedMark, ""); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { r.repeat(ctx, time.Second, "renew its certificates", r.tend); return nil })
	group.Go(func() error { return r.serve(ctx, group) })
	group.Go(func() error {
		select {
		case <-ctx.Done():
			return nil
		case err := <-r.embedded.Err():
			return fmt.Errorf("etcd has stopped; if this server was removed, disable its units or join again: %w", err)
		case <-r.embedded.Server.StopNotify():
			return errors.New("etcd has stopped; if this server was removed, disable its units or join again")
		}
	})
	return group.Wait()
}

// repeat runs work at each interval until ctx ends. It does not log the same failure twice in a row.
func (r *running) repeat(ctx context.Context, interval time.Duration, what string, work func(context.Context) error) {
	for last := ""; pause.For(ctx, interval); {
		if err := work(ctx); err == nil || ctx.Err() != nil {
			last = ""
		} else if err.Error() != last {
			last = err.Error()
			r.log.Error("The server cannot "+what, "error", err)
		}
	}
}

// tend ends the streams of deleted users, renews the server's certificates, and updates its list of servers. It needs no quorum.
func (r *running) tend(context.Context) error {
	r.guard.find("")
	var servers []string
	for _, m := range r.embedded.Server.Cluster().Members() {
		if parsed, err := url.Parse(m.PeerURLs[0]); err == nil && !m.IsLearner {
			servers = append(servers, parsed.Hostname())
		}
	}
	slices.Sort(servers)
	err := r.dir.renew(r.Config, false)
	// A new member that is catching up sees old lists of members. Those do not have it, and are skipped.
	if urls := enrol.URLs(enrol.ClientPort, servers...); slices.Contains(servers, r.Address) && !slices.Equal(urls, r.etcd.Endpoints()) {
		r.etcd.SetEndpoints(urls...)
		err = errors.Join(err, r.dir.listServers(servers))
	}
	return err
}

// serve admits machines only once this member votes and authentication is on, so that none gets a certificate while etcd checks no rights.
func (r *running) serve(ctx context.Context, group *errgroup.Group) error {
	select {
	case <-ctx.Done():
		return nil
	case <-r.embedded.Server.ReadyNotify():
	}
	for last := ""; ; {
		err := r.prepare(ctx)
		if err == nil {
			break
		} else if !pause.For(ctx, time.Second/2) {
			return nil
		} else if err.Error() != last {
			last = err.Error()
			r.log.Info("The server is not ready yet", "reason", err)
		}
	}
	listener, err := net.Listen("tcp", r.listenAddress(enrol.Port))
	if err != nil {
		return err
	}
	r.log.Info("The server is ready", "name", r.Name, "address", r.Address)
	group.Go(func() error { r.repeat(ctx, upkeepInterval, "keep its data small", r.upkeep); return nil })
	group.Go(func() error { r.repeat(ctx, backupLook, "make a backup", r.backUpIfDue); return nil })
	return (&door{admin: r.Admin, log: r.log}).serve(ctx, listener)
}

func (r *running) prepare(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if r.embedded.Server.IsLearner() {
		// etcd refuses until the learner has caught up.
		if _, err := r.etcd.MemberPromote(ctx, uint64(r.embedded.Server.MemberID())); err != nil {
			return err
		}
	}
	if err := r.secure(ctx); err != nil {
		return err
	}
	if _, err := os.Stat(r.dir.Path(restoredMark)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	// All tokens end, since any of them may have been used or revoked after the backup was made.
	if _, err := r.etcd.Delete(ctx, r.folder("tokens"), clientv3.WithPrefix()); err != nil {
		return err
	}
	return os.Remove(r.dir.Path(restoredMark))
}

// AwaitReady waits until the server on the folder admits machines.
func (d Dir) AwaitReady(ctx context.Context) error {
	c, err := d.Config()
	for err == nil {
		if _, err = d.certificateAt(ctx, c.Address, enrol.Port); err == nil {
			return nil
		} else if pause.For(ctx, 100*time.Millisecond) {
			err = nil
		}
	}
	return err
}
