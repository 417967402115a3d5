package etcd

import (
	"cmp"
	"context"
	"crypto/x509"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/netreap/netreap/pkg/store"
)

var (
	_ store.Sized = (*etcd)(nil)
	_ store.Named = (*etcd)(nil)
)

// defaultQuota is assumed for a member that does not report its quota, as none does before etcd 3.6.
const defaultQuota = 2 << 30

func (e *etcd) Usage(ctx context.Context) (used, quota int64, err error) {
	client, err := e.client(ctx)
	if err != nil {
		return 0, 0, err
	}
	// The client's own Status would open a connection for each call.
	status, err := etcdserverpb.NewMaintenanceClient(client.ActiveConnection()).Status(ctx, &etcdserverpb.StatusRequest{})
	return status.GetDbSizeInUse(), cmp.Or(max(0, status.GetDbSizeQuota()), defaultQuota), err
}

// User is the account, or else the certificate's common name, as etcd itself has it.
func (e *etcd) User(context.Context) string {
	if e.config.Username != "" || e.config.TLS == nil || len(e.config.TLS.Certificates) == 0 {
		return e.config.Username
	}
	leaf, err := x509.ParseCertificate(e.config.TLS.Certificates[0].Certificate[0])
	if err != nil {
		return ""
	}
	return leaf.Subject.CommonName
}
