package server

import (
	"context"
	"errors"
	"slices"
	"sync"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/auth"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
)

// guard refuses the requests, and ends the streams, of a certificate whose user has been deleted.
// etcd alone would not: it checks a watch only when that begins, and lets any certificate take leases.
type guard struct {
	mu sync.Mutex
	// store is nil until etcd has started.
	store    auth.AuthStore
	revision uint64
	users    map[string]presence
}

// presence is a context that ends when its user is deleted.
type presence struct {
	context.Context
	end context.CancelFunc
}

func (g *guard) use(store auth.AuthStore) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.store, g.users = store, map[string]presence{}
}

// find returns a context that ends when the user is deleted, or false if there is no such user.
// If etcd's users have changed, it first ends the streams of those that are gone.
func (g *guard) find(user string) (context.Context, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.store != nil && g.store.Revision() != g.revision {
		revision := g.store.Revision()
		if list, err := g.store.UserList(&etcdserverpb.AuthUserListRequest{}); err == nil {
			g.revision = revision
			g.keepOnly(list.Users)
		}
	}
	found, known := g.users[user]
	return found.Context, known
}

func (g *guard) keepOnly(users []string) {
	slices.Sort(users)
	for user, p := range g.users {
		if _, stays := slices.BinarySearch(users, user); !stays {
			p.end()
			delete(g.users, user)
		}
	}
	for _, user := range users {
		if _, known := g.users[user]; !known {
			ctx, end := context.WithCancel(context.Background())
			g.users[user] = presence{ctx, end}
		}
	}
}

func (g *guard) admit(ctx context.Context) (context.Context, error) {
	if from, has := peer.FromContext(ctx); has {
		if info, isTLS := from.AuthInfo.(credentials.TLSInfo); isTLS && len(info.State.VerifiedChains) > 0 {
			user := info.State.VerifiedChains[0][0].Subject.CommonName
			if present, known := g.find(user); known {
				return present, nil
			} else if user == rootUser {
				// Root has to get in before any user exists, since it creates them.
				return context.Background(), nil
			}
		}
	}
	return nil, rpctypes.ErrGRPCPermissionDenied
}

type endingStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s endingStream) Context() context.Context { return s.ctx }

func (g *guard) options() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			if _, err := g.admit(ctx); err != nil {
				return nil, err
			}
			return handle(ctx, request)
		}),
		grpc.ChainStreamInterceptor(func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			present, err := g.admit(stream.Context())
			if err != nil {
				return err
			}
			ctx, cancel := context.WithCancel(stream.Context())
			defer cancel()
			defer context.AfterFunc(present, cancel)()
			if err = handle(service, endingStream{stream, ctx}); present.Err() != nil {
				return rpctypes.ErrGRPCPermissionDenied
			} else if errors.Is(stream.Context().Err(), rpctypes.ErrGRPCNoLeader) {
				// etcd reports a lost leader as the error of the stream's context, which the derived context hides.
				return rpctypes.ErrGRPCNoLeader
			}
			return err
		}),
	}
}
