package server

import (
	"context"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/netreap/netreap/pkg/server/enrol"
	"github.com/netreap/netreap/pkg/server/pki"
)

// Init makes the files of a cluster's first server. With the path of another etcd's snapshot, it starts from those keys.
func (d Dir) Init(c Config, snapshot string) error {
	if err := c.check(); err != nil {
		return err
	}
	unlock, err := d.claim(c)
	if err != nil {
		return err
	}
	defer unlock()
	authority, err := pki.NewAuthority(c.Cluster.Name)
	if err != nil {
		return err
	}
	if snapshot != "" {
		err = d.restoreData(c, snapshot, true)
	} else {
		err = d.setDataAside()
	}
	if err != nil {
		return err
	}
	return d.save(c, authority, []string{c.Address})
}

// IsMember says whether this server has its data, and the one at that address counts it as a member.
func (d Dir) IsMember(ctx context.Context, address string) bool {
	c, err := d.Config()
	if err != nil || !d.hasData() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	client, err := d.connect(ctx, enrol.URLs(enrol.ClientPort, enrol.Host(address))...)
	if err != nil {
		return false
	}
	defer func() { _ = client.Close() }()
	list, err := client.MemberList(ctx)
	return err == nil && slices.ContainsFunc(list.Members, c.is)
}

func (c Config) is(m *etcdserverpb.Member) bool {
	return slices.Contains(m.PeerURLs, c.url(enrol.PeerPort))
}

// Join asks the server at address to add this one as a learner, and makes its files.
// It calls stop, which must end any server that runs here, only once a preview has shown that it would be admitted.
func (d Dir) Join(ctx context.Context, c Config, address string, token enrol.Token, stop func() error) (Config, error) {
	if pin, err := d.pin(); err == nil && pin != token.Pin {
		return c, fmt.Errorf("this machine is a server of another cluster: stop it, and move %s away first", d)
	}
	asker, request := enrol.Asker{Pin: token.Pin}, enrol.Request{Token: token.Reveal(), Role: enrol.Server, Name: c.Name, Address: c.Address, Preview: true}
	if err := c.check(); err != nil {
		return c, err
	}
	if _, err := asker.Ask(ctx, []string{address}, enrol.JoinPath, request); err != nil {
		return c, err
	}
	if err := stop(); err != nil {
		return c, err
	}
	unlock, err := d.claim(c)
	if err != nil {
		return c, err
	}
	defer unlock()
	request.Preview = false
	answer, err := asker.Ask(ctx, []string{address}, enrol.JoinPath, request)
	if err == nil {
		err = d.setDataAside()
	}
	if err != nil {
		return c, err
	}
	c.Cluster, c.Peers = answer.Cluster, answer.Peers
	return c, d.save(c, answer.Authority, answer.Servers)
}
