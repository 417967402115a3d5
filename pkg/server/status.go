package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/netreap/netreap/pkg/server/enrol"
	"github.com/netreap/netreap/pkg/server/pki"
)

const memberTimeout = 3 * time.Second

// Member is a server, as it answers for itself.
type Member struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	// State is leader, follower, learner, "no quorum" or down.
	State   string    `json:"state"`
	Size    int64     `json:"size"`
	Used    int64     `json:"used"`
	Quota   int64     `json:"quota"`
	Expires time.Time `json:"expires,omitzero"`

	problem string
}

// Status is the cluster's health.
type Status struct {
	Cluster  string    `json:"cluster"`
	Members  []Member  `json:"members"`
	Machines []Machine `json:"machines"`
	// AuthorityExpires is the end of the cluster's CA, and LastBackup the time of this server's newest scheduled one.
	AuthorityExpires time.Time `json:"authorityExpires"`
	LastBackup       time.Time `json:"lastBackup,omitzero"`
	Problems         []string  `json:"problems"`
}

// Status works without a quorum too, as long as one member answers.
func (a *Admin) Status(ctx context.Context) (Status, error) {
	s := Status{Cluster: a.Cluster.Name, Machines: []Machine{}, Problems: []string{}}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	authority, err := pki.Read(a.dir.Path("ca.pem"))
	if err != nil {
		return s, err
	}
	members, err := a.etcd.MemberList(ctx, clientv3.WithSerializable())
	if err != nil {
		return s, fmt.Errorf("no server answers at %s: see `systemctl status netreap-server`: %w", strings.Join(a.etcd.Endpoints(), ", "), err)
	}
	s.AuthorityExpires, s.Members = authority.NotAfter, make([]Member, len(members.Members))
	var all sync.WaitGroup
	for i, m := range members.Members {
		all.Go(func() { s.Members[i] = a.examine(ctx, m) })
	}
	all.Wait()
	slices.SortFunc(s.Members, func(a, b Member) int { return strings.Compare(a.Name, b.Name) })
	for _, m := range s.Members {
		if m.problem != "" {
			s.Problems = append(s.Problems, m.Name+": "+m.problem)
		}
	}
	if _, s.LastBackup = a.dir.scheduled(); a.Cluster.BackupInterval > 0 && !s.LastBackup.IsZero() && time.Since(s.LastBackup) > 2*time.Duration(a.Cluster.BackupInterval)+time.Minute {
		s.Problems = append(s.Problems, "this server's backups have stopped: see its log")
	}
	ctx, cancel = context.WithTimeout(ctx, memberTimeout)
	defer cancel()
	machines, err := list[Machine](ctx, a.etcd, a.folder("machines"), clientv3.WithPrefix())
	if err != nil {
		s.Problems = append(s.Problems, "the servers have no quorum, so nothing can change: start the others, or see `netreap server restore`")
	}
	for _, m := range machines {
		// A client renews at half of its certificate's life, and an author only when it runs a command.
		if s.Machines = append(s.Machines, m.value); m.value.Role == enrol.Client && time.Until(m.value.Expires) < time.Duration(a.Cluster.Lifetime)/4 {
			s.Problems = append(s.Problems, m.value.ID()+" has not renewed its certificate: see `systemctl status netreap-renew` there, or remove it")
		}
	}
	return s, nil
}

func (a *Admin) examine(ctx context.Context, listed *etcdserverpb.Member) Member {
	ctx, cancel := context.WithTimeout(ctx, memberTimeout)
	defer cancel()
	m := Member{Name: cmp.Or(listed.Name, hostOf(listed)), Address: hostOf(listed), State: "down"}
	certificate, err := a.dir.certificateAt(ctx, m.Address, enrol.ClientPort)
	var status *clientv3.StatusResponse
	if err == nil {
		m.Expires = certificate.NotAfter
		status, err = a.etcd.Status(ctx, enrol.URLs(enrol.ClientPort, m.Address)[0])
	}
	if err != nil {
		m.problem = "it does not answer, so start it or remove it: " + err.Error()
		return m
	}
	m.Size, m.Used, m.Quota, m.problem = status.DbSize, status.DbSizeInUse, status.DbSizeQuota, strings.Join(status.Errors, "; ")
	switch {
	case status.IsLearner:
		m.State, m.problem = "learner", "it has yet to catch up, and does not vote"
	case status.Leader == 0:
		m.State = "no quorum"
	case status.Leader == listed.ID:
		m.State = "leader"
	default:
		m.State = "follower"
	}
	return m
}

func (d Dir) certificateAt(ctx context.Context, host, port string) (*x509.Certificate, error) {
	ctx, cancel := context.WithTimeout(ctx, memberTimeout)
	defer cancel()
	files := d.tlsFiles()
	config, err := files.ClientConfig()
	if err != nil {
		return nil, err
	}
	var shown *x509.Certificate
	config.NextProtos, config.VerifyConnection = []string{"h2"}, func(state tls.ConnectionState) error { shown = state.PeerCertificates[0]; return nil }
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", net.JoinHostPort(host, port))
	if err != nil {
		return nil, err
	}
	_ = conn.Close() // Only the handshake was needed.
	return shown, nil
}
