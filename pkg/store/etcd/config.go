package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cilium/cilium/pkg/kvstore"
	clientv3 "go.etcd.io/etcd/client/v3"
	clientyaml "go.etcd.io/etcd/client/v3/yaml"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/netreap/netreap/pkg/tlsfiles"
)

// window is how many bytes etcd may send ahead.
const window = 4 << 20

// configure reads the agent's options. As in the agent, the file wins over the address.
func configure(options map[string]string) (*clientv3.Config, error) {
	config := &clientv3.Config{}
	if path := options[kvstore.EtcdOptionConfig]; path != "" {
		var err error
		if config, err = readConfig(path); err != nil {
			return nil, fmt.Errorf("%s %s: %w", kvstore.EtcdOptionConfig, path, err)
		}
	} else if address := options[kvstore.EtcdAddrOption]; address != "" {
		config.Endpoints = strings.Split(address, ",")
	} else {
		return nil, fmt.Errorf("etcd needs the option %s=FILE or %s=URL", kvstore.EtcdOptionConfig, kvstore.EtcdAddrOption)
	}

	config.DialKeepAliveTime, config.DialKeepAliveTimeout = 15*time.Second, 25*time.Second
	for name, target := range map[string]*time.Duration{
		kvstore.EtcdOptionKeepAliveHeartbeat: &config.DialKeepAliveTime,
		kvstore.EtcdOptionKeepAliveTimeout:   &config.DialKeepAliveTimeout,
	} {
		if options[name] == "" {
			continue
		}
		var err error
		if *target, err = time.ParseDuration(options[name]); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}

	config.Logger = zap.NewNop()
	config.DialTimeout = requestTimeout
	config.MaxUnaryRetries = 20
	config.DialOptions = append(config.DialOptions,
		grpc.WithChainUnaryInterceptor(failFast),
		// With a window that adapts, gRPC follows each answer with a ping, which costs etcd as much as the request did.
		grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(window),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 2 * time.Second},
			MinConnectTimeout: requestTimeout / 2,
		}),
	)
	return config, nil
}

// failFast makes a call fail with the reason why no member can be reached,
// where the client would wait and then say only that the deadline passed.
func failFast(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return invoke(ctx, method, request, reply, conn, append(options, grpc.WaitForReady(false))...)
}

func readConfig(path string) (*clientv3.Config, error) {
	config, err := clientyaml.NewConfig(path)
	if err != nil {
		return nil, err
	}
	if len(config.Endpoints) == 0 {
		return nil, errors.New("it lists no endpoints")
	}
	if config.TLS != nil && !strings.HasPrefix(config.Endpoints[0], "http://") && !strings.HasPrefix(config.Endpoints[0], "unix:") {
		config.DialOptions = []grpc.DialOption{tlsfiles.ForGRPC(func() (*tls.Config, error) {
			now, err := clientyaml.NewConfig(path)
			if err != nil {
				return nil, err
			}
			return now.TLS, nil
		})}
	}
	return config, nil
}
