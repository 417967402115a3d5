// Package tlsfiles reads a client's authorities, certificate and key again for
// each new connection, so that renewing them needs no restart.
package tlsfiles

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// Loader reads the files as they are now, into a config of its own.
type Loader func() (*tls.Config, error)

func (load Loader) current() (*tls.Config, error) {
	config, err := load()
	if err != nil {
		return nil, fmt.Errorf("reading the TLS files: %w", err)
	}
	return config, nil
}

// ForHTTP makes the transport's direct HTTPS connections use load.
func ForHTTP(transport *http.Transport, load Loader) {
	transport.DialTLSContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		config, err := load.current()
		if err != nil {
			return nil, err
		}
		dialer := tls.Dialer{Config: config, NetDialer: &net.Dialer{Timeout: transport.TLSHandshakeTimeout}}
		return dialer.DialContext(ctx, network, address)
	}
}

// ForGRPC makes a gRPC client speak TLS, using load.
func ForGRPC(load Loader) grpc.DialOption {
	return grpc.WithTransportCredentials(reloading{credentials.NewTLS(nil), load})
}

type reloading struct {
	credentials.TransportCredentials
	load Loader
}

func (r reloading) Clone() credentials.TransportCredentials { return r }

func (r reloading) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	config, err := r.load.current()
	if err != nil {
		return nil, nil, err
	}
	return credentials.NewTLS(config).ClientHandshake(ctx, authority, conn)
}
