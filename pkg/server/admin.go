package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/server/enrol"
)

const (
	requestTimeout = 10 * time.Second
	// settling is how long after one change of members etcd may refuse the next.
	settling = 20 * time.Second
)

// Admin acts on the cluster with a server's certificate.
type Admin struct {
	Config
	dir  Dir
	etcd *clientv3.Client
}

// Admin returns a client of this server's cluster. It does not wait for a connection.
func (d Dir) Admin(ctx context.Context) (*Admin, error) {
	c, err := d.Config()
	if err != nil {
		return nil, err
	}
	client, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	return &Admin{c, d, client}, nil
}

// Close ends its connections.
func (a *Admin) Close() { _ = a.etcd.Close() }

func (a *Admin) folder(name string) string { return keys.Cluster(a.Cluster.Name).Server() + name + "/" }

// stored is a record with the revision of its key, which is 0 if the key does not exist.
type stored[T Machine | TokenRecord] struct {
	key      string
	value    T
	revision int64
}

func list[T Machine | TokenRecord](ctx context.Context, etcd *clientv3.Client, key string, options ...clientv3.OpOption) (all []stored[T], err error) {
	found, err := etcd.Get(ctx, key, options...)
	if err != nil {
		return nil, err
	}
	for _, kv := range found.Kvs {
		one := stored[T]{key: string(kv.Key), revision: kv.ModRevision}
		if err := json.Unmarshal(kv.Value, &one.value); err != nil {
			return nil, fmt.Errorf("%s: %w", kv.Key, err)
		}
		all = append(all, one)
	}
	return all, nil
}

func get[T Machine | TokenRecord](ctx context.Context, etcd *clientv3.Client, key string) (stored[T], error) {
	all, err := list[T](ctx, etcd, key)
	return append(all, stored[T]{key: key})[0], err
}

// write is a put that holds only if the key is as it was read.
type write struct {
	unchanged clientv3.Cmp
	put       clientv3.Op
}

func (s stored[T]) write() write {
	text, _ := json.Marshal(s.value) // It holds only types that always encode.
	return write{clientv3.Compare(clientv3.ModRevision(s.key), "=", s.revision), clientv3.OpPut(s.key, string(text))}
}

var errRaced = errors.New("another server has just changed the same record: try again")

func (a *Admin) commit(ctx context.Context, writes ...write) error {
	var conditions []clientv3.Cmp
	var puts []clientv3.Op
	for _, w := range writes {
		conditions, puts = append(conditions, w.unchanged), append(puts, w.put)
	}
	done, err := a.etcd.Txn(ctx).If(conditions...).Then(puts...).Commit()
	if err == nil && !done.Succeeded {
		return errRaced
	}
	return err
}

// Machine is a client or an author. Its JSON is a stored format.
type Machine struct {
	Role enrol.Role `json:"role"`
	Name string     `json:"name"`
	// Key is the fingerprint of its key.
	Key    string    `json:"key"`
	Joined time.Time `json:"joined"`
	// Expires is the end of its newest certificate.
	Expires time.Time `json:"expires"`
}

// ID is how commands name it.
func (m Machine) ID() string { return string(m.Role) + ":" + m.Name }

// user is the machine's name in etcd. It includes a part of the key's fingerprint, so that
// a removed machine's certificate does not work again when another joins under the same name.
func (m Machine) user() string { return fmt.Sprintf("%s:%.16s", m.ID(), m.Key) }

func hostOf(m *etcdserverpb.Member) string {
	parsed, err := url.Parse(strings.Join(m.PeerURLs, ""))
	if err != nil {
		return ""
	}
	return parsed.Hostname()
}

// Remove takes out a member, or a client or author and its access. The name may begin with a role, as in "client:web-1".
func (a *Admin) Remove(ctx context.Context, name string) (removed string, err error) {
	ctx, cancel := context.WithTimeout(ctx, settling+requestTimeout)
	defer cancel()
	members, err := a.etcd.MemberList(ctx)
	if err != nil {
		return "", noQuorum(err)
	}
	machines, err := list[Machine](ctx, a.etcd, a.folder("machines"), clientv3.WithPrefix())
	if err != nil {
		return "", noQuorum(err)
	}
	var ids []string
	var remove func() error
	for _, m := range members.Members {
		if bare := strings.TrimPrefix(name, "server:"); bare != "" && (bare == m.Name || bare == hostOf(m)) {
			ids, remove = append(ids, "server:"+bare), func() error { return a.removeMember(ctx, members.Members, m) }
		}
	}
	for _, m := range machines {
		if name == m.value.Name || name == m.value.ID() {
			ids, remove = append(ids, m.value.ID()), func() error {
				_, err := a.etcd.Delete(ctx, m.key)
				if err == nil {
					err = a.dropStrayUsers(ctx)
				}
				return err
			}
		}
	}
	if len(ids) == 0 {
		return "", fmt.Errorf("no machine is named %q: see `netreap server status`", name)
	} else if len(ids) > 1 {
		return "", fmt.Errorf("several have that name: give %s", strings.Join(ids, " or "))
	}
	return ids[0], remove()
}

func noQuorum(err error) error {
	return fmt.Errorf("the servers do not answer, or have no quorum; see `netreap server status`: %w", err)
}

func (a *Admin) removeMember(ctx context.Context, all []*etcdserverpb.Member, m *etcdserverpb.Member) error {
	var others []string
	for _, other := range all {
		if other != m && !other.IsLearner {
			others = append(others, other.ClientURLs...)
		}
	}
	if len(others) == 0 {
		return errors.New("that is the last server")
	}
	// The member itself would stop before it could answer.
	client, err := a.dir.connect(ctx, others...)
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	return settled(ctx, func() error { _, err := client.MemberRemove(ctx, m.ID); return err })
}

// settled retries a change of members for a while, since etcd refuses one until the others have been connected for some seconds.
func settled(ctx context.Context, change func() error) error {
	for end := time.Now().Add(settling); ; {
		err := change()
		if !errors.Is(err, rpctypes.ErrUnhealthy) && !errors.Is(err, rpctypes.ErrTooManyLearners) && !errors.Is(err, rpctypes.ErrMemberNotEnoughStarted) {
			return err
		} else if time.Now().After(end) || !pause.For(ctx, time.Second/2) {
			return enrol.Refusef("the change is not safe while a server is away, so start that one or `netreap server remove` it first: %s", err.Error())
		}
	}
}

// dropStrayUsers deletes the etcd users of machines that have been removed. A join writes the machine's
// record before its user, so reading the users first keeps a machine that is joining from looking removed.
func (a *Admin) dropStrayUsers(ctx context.Context) error {
	users, err := a.etcd.UserList(ctx)
	if err != nil {
		return err
	}
	machines, err := list[Machine](ctx, a.etcd, a.folder("machines"), clientv3.WithPrefix())
	known := map[string]bool{}
	for _, m := range machines {
		known[m.value.user()] = true
	}
	for i := 0; i < len(users.Users) && err == nil; i++ {
		role, _, _ := strings.Cut(users.Users[i], ":")
		if slices.Contains([]enrol.Role{enrol.Client, enrol.Author}, enrol.Role(role)) && !known[users.Users[i]] {
			if _, err = a.etcd.UserDelete(ctx, users.Users[i]); errors.Is(err, rpctypes.ErrUserNotFound) {
				err = nil
			}
		}
	}
	return err
}
