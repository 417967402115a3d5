package server

import (
	"archive/zip"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"

	"github.com/netreap/netreap/pkg/server/enrol"
	"github.com/netreap/netreap/pkg/server/pki"
)

// Restore makes this server the only member of a cluster, from a backup, or with none from its own data.
// It calls stop, which must end the server that may run here, only once the backup has proved whole.
func (d Dir) Restore(c Config, backup string, stop func() error) (Config, error) {
	if err := errors.Join(c.check(), os.MkdirAll(string(d), 0o700)); err != nil {
		return c, err
	}
	source := d.Path("etcd/member/snap/db")
	authority, err := d.authority()
	if backup != "" {
		var h header
		source = d.Path("restoring.db")
		defer func() { _ = os.Remove(source) }()
		if h, err = unpack(backup, source); err != nil {
			return c, fmt.Errorf("%s is no whole backup of `netreap server`: %w", backup, err)
		} else if authority != (pki.Authority{}) && authority != h.Authority {
			return c, fmt.Errorf("%s is of another cluster than this server: stop that, and move %s away first", backup, d)
		}
		c.Cluster, authority = h.Cluster, h.Authority
	} else if err != nil || !d.hasData() {
		return c, errors.New("this machine has no data of a server: give a backup")
	}
	if err := stop(); err != nil {
		return c, err
	}
	unlock, err := d.claim(c)
	if err != nil {
		return c, err
	}
	defer unlock()
	c.Peers = ""
	if err := d.restoreData(c, source, backup != ""); err != nil {
		return c, err
	}
	return c, d.save(c, authority, []string{c.Address})
}

func unpack(backup, to string) (h header, err error) {
	archive, err := zip.OpenReader(backup)
	if err != nil {
		return h, err
	}
	defer func() { _ = archive.Close() }()
	text, err := fs.ReadFile(archive, headerName)
	if err == nil {
		err = json.Unmarshal(text, &h)
	}
	if err != nil {
		return h, err
	} else if h.Version != 1 {
		return h, fmt.Errorf("it has the format %d, and this release reads 1", h.Version)
	}
	from, err := archive.Open(snapshotName)
	if err != nil {
		return h, err
	}
	file, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return h, err
	}
	_, err = io.Copy(file, from)
	return h, errors.Join(err, file.Close())
}

// restoreData makes etcd's folder from a snapshot. It starts at a revision that no watcher can have seen,
// and marks all earlier ones compacted, so that each watcher lists again.
// That revision grows with the clock, faster than etcd can write, so a second restore also starts above the first.
func (d Dir) restoreData(c Config, source string, hashed bool) error {
	const revisionsPerMillisecond, leastStep = 100, 1_000_000_000
	tool, next := snapshot.NewV3(zap.NewNop()), d.Path("etcd-next")
	status, err := tool.Status(source)
	if err := errors.Join(err, os.RemoveAll(next)); err != nil {
		return fmt.Errorf("reading the snapshot %s: %w", source, err)
	}
	err = tool.Restore(snapshot.RestoreConfig{
		SnapshotPath: source, SkipHashCheck: !hashed, OutputDataDir: next, Name: c.Name,
		PeerURLs: []string{c.url(enrol.PeerPort)}, InitialCluster: c.Name + "=" + c.url(enrol.PeerPort), InitialClusterToken: rand.Text(),
		RevisionBump: uint64(max(leastStep, time.Now().UnixMilli()*revisionsPerMillisecond-status.Revision)), MarkCompacted: true,
	})
	if err != nil {
		return fmt.Errorf("restoring the snapshot %s: %w", source, err)
	}
	if err := errors.Join(d.write(restoredMark, ""), d.setDataAside()); err != nil {
		return err
	}
	return os.Rename(next, d.Path("etcd"))
}
