package etcd

import (
	"context"

	"github.com/netreap/netreap/pkg/store"
)

var _ store.Located = (*etcd)(nil)

func (e *etcd) Entrances() []string { return store.HostPorts(e.config.Endpoints...) }

func (e *etcd) Members(ctx context.Context) (members []string, err error) {
	client, err := e.client(ctx)
	if err != nil {
		return nil, err
	}
	list, err := client.MemberList(ctx)
	if err != nil {
		return nil, err
	}
	for _, member := range list.Members {
		members = append(members, store.HostPorts(member.PeerURLs...)...)
	}
	return members, nil
}
