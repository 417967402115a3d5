package server_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	clientyaml "go.etcd.io/etcd/client/v3/yaml"
	"go.uber.org/zap"

	"github.com/netreap/netreap/pkg/server"
	"github.com/netreap/netreap/pkg/server/enrol"
	"github.com/netreap/netreap/test/servers"
)

const policyKey = "netreap/policies/v1/web"

// member is a real server, on a loopback address of its own.
type member struct {
	server.Config
	dir  server.Dir
	log  lockedBuffer
	stop func() error
}

type lockedBuffer struct {
	sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.text.Write(p)
}

func newMember(t *testing.T, name string) *member {
	dir, err := os.MkdirTemp("", "server") // A test's own has too long a path for a socket.
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	m := &member{dir: server.Dir(dir), stop: func() error { return nil }}
	m.Name, m.Address = name, fmt.Sprintf("127.%d.%d.%d", 1+rand.IntN(250), rand.IntN(250), 1+rand.IntN(250))
	m.Cluster = enrol.Cluster{Name: "default", Lifetime: model.Duration(time.Hour)}
	return m
}

func (m *member) start(t *testing.T) *server.Admin {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- m.dir.Run(ctx, slog.New(slog.NewTextHandler(&m.log, nil))) }()
	m.stop = sync.OnceValue(func() error { cancel(); return <-done })
	t.Cleanup(func() { _ = m.stop() }) // A removed member ends with an error.
	ready, end := context.WithTimeout(t.Context(), time.Minute)
	defer end()
	if err := m.dir.AwaitReady(ready); err != nil {
		require.NoError(t, err, "%v\n%s", m.stop(), &m.log.text)
	}
	admin, err := m.dir.Admin(t.Context())
	require.NoError(t, err)
	t.Cleanup(admin.Close)
	return admin
}

func first(t *testing.T, change func(*server.Config)) (*member, *server.Admin) {
	t.Parallel()
	m := newMember(t, "first")
	change(&m.Config)
	require.NoError(t, m.dir.Init(m.Config, ""))
	return m, m.start(t)
}

func asItIs(*server.Config) {}

func token(t *testing.T, admin *server.Admin, role enrol.Role, uses uint) enrol.Token {
	made, _, err := admin.CreateToken(t.Context(), role, time.Hour, uses)
	require.NoError(t, err)
	return made
}

func (m *member) admit(t *testing.T, with enrol.Token, name string) (enrol.Machine, *clientv3.Client) {
	t.Helper()
	machine := enrol.Machine(t.TempDir())
	_, err := machine.Join(t.Context(), m.Address, with, name, false)
	require.NoError(t, err)
	_, err = machine.Refresh(t.Context())
	require.NoError(t, err)
	config, err := clientyaml.NewConfig(machine.EtcdConfig())
	require.NoError(t, err)
	config.Logger, config.AutoSyncInterval = zap.NewNop(), config.AutoSyncInterval/100
	client, err := clientv3.New(*config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return machine, client
}

func put(t *testing.T, client *clientv3.Client, key, value string) error {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	_, err := client.Put(ctx, key, value)
	return err
}

func eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, 2*time.Minute, 100*time.Millisecond)
}

func TestTheRightsAreThoseOfTheShippedScript(t *testing.T) {
	output, err := exec.Command("sh", "-c", `etcdctl() { [ "$2" != grant-permission ] || echo "$3 $4 $5"; }; set -- c all; . ../../nomad/acl/etcd.sh`).Output()
	require.NoError(t, err)
	var own []string
	for _, r := range server.Rights("c") {
		own = append(own, fmt.Sprintf("%s %s %s", r.Role, map[bool]string{false: "read", true: "readwrite"}[r.Write], r.Prefix))
	}
	assert.ElementsMatch(t, strings.Split(strings.TrimSpace(string(output)), "\n"), own)
}

func TestEachRoleHasOnlyItsRights(t *testing.T) {
	m, admin := first(t, func(c *server.Config) { c.Cluster.Lead = true })
	_, client := m.admit(t, token(t, admin, enrol.Client, 1), "web")
	_, author := m.admit(t, token(t, admin, enrol.Author, 1), "ana@laptop")
	assert.NoError(t, put(t, author, policyKey, "[]"))
	assert.NoError(t, put(t, client, "cilium/state/ip/v1/x", ""))
	assert.ErrorIs(t, put(t, author, "cilium/state/ip/v1/x", ""), rpctypes.ErrPermissionDenied)
	for _, key := range []string{policyKey, "netreap/server/v1/default/tokens/own", "netreap/variables/v1/default/a/b"} {
		assert.ErrorIs(t, put(t, client, key, "[]"), rpctypes.ErrPermissionDenied, key)
	}
	_, err := client.MemberAddAsLearner(t.Context(), []string{"https://127.0.0.1:1"})
	assert.ErrorIs(t, err, rpctypes.ErrPermissionDenied)
	snapshot, err := client.SnapshotWithVersion(t.Context())
	assert.Error(t, err, snapshot)
}

func TestTokensAreRefusedWithTheCause(t *testing.T) {
	m, admin := first(t, asItIs)
	once, revoked, wrong, foreign := token(t, admin, enrol.Client, 1), token(t, admin, enrol.Client, 0), token(t, admin, enrol.Client, 0), token(t, admin, enrol.Client, 0)
	expired, _, err := admin.CreateToken(t.Context(), enrol.Client, time.Nanosecond, 0)
	require.NoError(t, err)
	_, err = admin.RevokeToken(t.Context(), revoked.ID)
	require.NoError(t, err)
	good, posing := wrong, wrong
	wrong.Secret, foreign.Pin, posing.Role = strings.Repeat("a", 26), strings.Repeat("0", 64), enrol.Author

	previewer := enrol.Machine(t.TempDir())
	_, err = previewer.Join(t.Context(), m.Address, once, "web", true)
	require.NoError(t, err)
	assert.NoDirExists(t, filepath.Join(string(previewer), "joined"))
	m.admit(t, once, "web")
	try := func(with enrol.Token, name string) error {
		_, err := enrol.Machine(t.TempDir()).Join(t.Context(), m.Address, with, name, false)
		return err
	}
	for want, with := range map[string]enrol.Token{"used up": once, "revoked": revoked, "expired": expired, "is wrong": wrong, "another cluster": foreign, "for the role client": posing} {
		assert.ErrorContains(t, try(with, "other"), want)
	}
	assert.ErrorContains(t, try(good, "web"), "another machine has joined as client:web")
	assert.ErrorContains(t, try(good, "../x"), "will not do")
	second := newMember(t, "second")
	_, err = second.dir.Join(t.Context(), second.Config, m.Address, good, second.stop)
	assert.ErrorContains(t, err, "cannot join a server")
	assert.NoFileExists(t, second.dir.Path("ca-key.pem"))

	eventually(t, func(c *assert.CollectT) { assert.ErrorContains(c, try(wrong, "other"), "too many requests") })
	require.NoError(t, m.stop())
	assert.Contains(t, m.log.text.String(), "Refused a machine")
	for _, used := range []enrol.Token{once, revoked, good, wrong} {
		assert.NotContains(t, m.log.text.String(), used.Secret)
	}
}

func TestARemovedClientLosesItsWatchesToo(t *testing.T) {
	m, admin := first(t, asItIs)
	tokens := token(t, admin, enrol.Client, 0)
	machine, client := m.admit(t, tokens, "web")
	_, author := m.admit(t, token(t, admin, enrol.Author, 1), "web")
	watch := client.Watch(t.Context(), policyKey, clientv3.WithCreatedNotify())
	require.True(t, (<-watch).Created)

	_, err := admin.Remove(t.Context(), "web")
	require.ErrorContains(t, err, "author:web or client:web")
	_, err = admin.Remove(t.Context(), "client:web")
	require.NoError(t, err)
	m.admit(t, tokens, "web")
	require.NoError(t, put(t, author, policyKey, "[]"))
	ended := <-watch
	assert.Empty(t, ended.Events)
	assert.ErrorIs(t, ended.Err(), rpctypes.ErrPermissionDenied)
	assert.ErrorIs(t, put(t, client, "cilium/x", ""), rpctypes.ErrPermissionDenied)
	_, err = client.Grant(t.Context(), 10)
	assert.ErrorIs(t, err, rpctypes.ErrPermissionDenied)
	_, err = machine.Refresh(t.Context())
	assert.ErrorContains(t, err, "has been removed")
}

func TestACertificateIsRenewedEvenAfterItsEnd(t *testing.T) {
	m, admin := first(t, func(c *server.Config) { c.Cluster.Lifetime = model.Duration(8 * time.Second) })
	machine, _ := m.admit(t, token(t, admin, enrol.Client, 1), "web")
	old, err := machine.Certificate()
	require.NoError(t, err)
	time.Sleep(time.Until(old.NotAfter) + time.Second)
	_, err = machine.Refresh(t.Context())
	require.NoError(t, err)
	renewed, err := machine.Certificate()
	require.NoError(t, err)
	assert.True(t, renewed.NotAfter.After(old.NotAfter))
	assert.Equal(t, old.Subject, renewed.Subject)
}

func TestMembersComeAndGoAndClientsFollow(t *testing.T) {
	m, admin := first(t, asItIs)
	machine, author := m.admit(t, token(t, admin, enrol.Author, 1), "ana")
	thrice := token(t, admin, enrol.Server, 3)
	join := func(name, at string) (*member, *server.Admin) {
		next := newMember(t, name)
		_, err := next.dir.Join(t.Context(), next.Config, at, thrice, next.stop)
		require.NoError(t, err)
		return next, next.start(t)
	}
	second, _ := join("second", m.Address)
	third, admin := join("third", second.Address)
	assert.True(t, third.dir.IsMember(t.Context(), m.Address))
	assert.True(t, third.dir.IsMember(t.Context(), m.Address+":"+enrol.Port))
	eventually(t, func(c *assert.CollectT) { assert.Len(c, author.Endpoints(), 3) })
	_, err := machine.Refresh(t.Context())
	require.NoError(t, err)

	require.NoError(t, m.stop())
	eventually(t, func(c *assert.CollectT) { assert.NoError(c, put(t, author, policyKey, "[]")) })
	status, err := admin.Status(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "down", status.Members[0].State)
	assert.Len(t, status.Problems, 1)
	_, err = admin.Remove(t.Context(), "first")
	require.NoError(t, err)
	fourth, admin := join("fourth", third.Address)
	answer, err := machine.Refresh(t.Context())
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{second.Address, third.Address, fourth.Address}, answer.Servers)
	status, err = admin.Status(t.Context())
	require.NoError(t, err)
	assert.Empty(t, status.Problems)

	// A quorum that is lost comes back from one survivor.
	require.NoError(t, second.stop())
	require.NoError(t, third.stop())
	_, err = fourth.dir.Restore(fourth.Config, "", fourth.stop)
	require.NoError(t, err)
	admin = fourth.start(t)
	_, err = third.dir.Join(t.Context(), third.Config, fourth.Address, token(t, admin, enrol.Server, 1), third.stop)
	require.NoError(t, err)
	third.start(t)
	eventually(t, func(c *assert.CollectT) {
		if got, err := author.Get(t.Context(), policyKey); assert.NoError(c, err) {
			assert.Len(c, got.Kvs, 1)
		}
	})
}

func TestARestoreMakesEachWatcherListAgain(t *testing.T) {
	m, admin := first(t, func(c *server.Config) {
		c.Cluster.BackupInterval, c.Cluster.BackupsKept = model.Duration(time.Second), 1
	})
	spare := token(t, admin, enrol.Client, 1)
	_, author := m.admit(t, token(t, admin, enrol.Author, 1), "ana")
	require.NoError(t, put(t, author, policyKey, "before"))
	seen := map[string]bool{}
	eventually(t, func(c *assert.CollectT) {
		kept, _ := filepath.Glob(m.dir.Path("backups/netreap-*.zip"))
		if assert.Len(c, kept, 1) {
			seen[kept[0]] = true
		}
		assert.Len(c, seen, 2)
	})
	backup, err := admin.Backup(t.Context(), filepath.Join(t.TempDir(), "backup.zip"))
	require.NoError(t, err)
	_, err = admin.Backup(t.Context(), backup)
	require.ErrorContains(t, err, "exists")
	whole, err := os.ReadFile(backup)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(backup+".cut", whole[:len(whole)/2], 0o600))
	_, err = m.dir.Restore(m.Config, backup+".cut", func() error { panic("a sound server was stopped") })
	require.ErrorContains(t, err, "no whole backup")

	// The second restore of the same backup must land above the first.
	for range 2 {
		written, err := author.Put(t.Context(), policyKey, "after")
		require.NoError(t, err)
		watch := author.Watch(t.Context(), policyKey, clientv3.WithRev(written.Header.Revision+1))
		require.NoError(t, m.stop())
		old := m
		m = newMember(t, "new")
		m.Address = old.Address
		_, err = m.dir.Restore(m.Config, backup, m.stop)
		require.NoError(t, err)
		m.start(t)
		ended := <-watch
		assert.ErrorIs(t, ended.Err(), rpctypes.ErrCompacted)
		got, err := author.Get(t.Context(), policyKey)
		require.NoError(t, err)
		assert.Equal(t, "before", string(got.Kvs[0].Value))
	}
	_, err = enrol.Machine(t.TempDir()).Join(t.Context(), m.Address, spare, "web", false)
	assert.ErrorContains(t, err, "ended long ago")
}

func TestAServerStartsFromTheSnapshotOfAnotherEtcd(t *testing.T) {
	t.Parallel()
	own, snapshot := servers.StartEtcd(t, servers.Options{}), filepath.Join(t.TempDir(), "etcd.db")
	require.NoError(t, put(t, own.Client, policyKey, "[]"))
	stream, err := own.Client.SnapshotWithVersion(t.Context())
	require.NoError(t, err)
	data, err := io.ReadAll(stream.Snapshot)
	require.NoError(t, errors.Join(err, os.WriteFile(snapshot, data, 0o600)))
	m := newMember(t, "first")
	require.NoError(t, m.dir.Init(m.Config, snapshot))
	_, client := m.admit(t, token(t, m.start(t), enrol.Client, 1), "web")
	got, err := client.Get(t.Context(), policyKey)
	require.NoError(t, err)
	assert.Len(t, got.Kvs, 1)
	assert.ErrorIs(t, put(t, client, policyKey, ""), rpctypes.ErrPermissionDenied)
}

func TestAFullServerMendsItself(t *testing.T) {
	m, admin := first(t, func(c *server.Config) { c.Quota = 8 << 20 })
	_, author := m.admit(t, token(t, admin, enrol.Author, 1), "ana")
	var err error
	for i := 0; i < 10000 && err == nil; i++ {
		err = put(t, author, policyKey, strings.Repeat("x", 256<<10))
	}
	require.ErrorIs(t, err, rpctypes.ErrNoSpace)
	eventually(t, func(c *assert.CollectT) { assert.NoError(c, put(t, author, policyKey, "[]")) })
}

func TestAServerWhoseDataIsGoneDoesNotStartEmpty(t *testing.T) {
	m, _ := first(t, asItIs)
	require.NoError(t, m.stop())
	require.NoError(t, os.RemoveAll(m.dir.Path("etcd")))
	assert.ErrorContains(t, m.dir.Run(t.Context(), slog.New(slog.DiscardHandler)), "is gone")
}

func TestTheStoredConfig(t *testing.T) {
	const v1 = `{"cluster": {"name": "a", "ipv4Pool": "10.128.0.0/12", "serviceCIDR": "10.127.0.0/16", "lead": true, "certificateLifetime": "30d", "backupInterval": "1h", "backupsKept": 24},
		"name": "one", "address": "192.0.2.1", "peers": "one=https://192.0.2.1:2380", "quota": 1}`
	var c server.Config
	require.NoError(t, json.Unmarshal([]byte(v1), &c))
	again, err := json.Marshal(c)
	require.NoError(t, err)
	assert.JSONEq(t, v1, string(again))
}
