package server

import (
	"archive/zip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"github.com/netreap/netreap/pkg/server/enrol"
	"github.com/netreap/netreap/pkg/server/pki"
)

// A backup is a zip file that holds these two files. That is a stored format.
const headerName, snapshotName = "cluster.json", "etcd.db"

const (
	backupLook    = 5 * time.Second
	backupTimeout = 30 * time.Minute
	backupPattern = "backups/netreap-20060102T150405Z.zip"
)

// header holds the cluster's settings and its authority, so that the clients' certificates still work after a restore.
type header struct {
	Version   int           `json:"version"`
	Cluster   enrol.Cluster `json:"cluster"`
	Authority pki.Authority `json:"authority"`
}

// Backup writes this member's state to a new file, and needs no quorum. With an empty path the
// file goes beside the scheduled backups, but is not deleted when those are.
func (a *Admin) Backup(ctx context.Context, path string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, backupTimeout)
	defer cancel()
	if path == "" {
		path = a.dir.Path(time.Now().UTC().Format("backups/by-hand-20060102T150405Z.zip"))
	}
	if _, err := os.Lstat(path); err == nil {
		return "", fmt.Errorf("%s exists: give another name", path)
	}
	authority, err := a.dir.authority()
	if err := errors.Join(err, os.MkdirAll(a.dir.Path("backups"), 0o700)); err != nil {
		return "", err
	}
	own, err := a.dir.connect(ctx, a.url(enrol.ClientPort))
	if err != nil {
		return "", err
	}
	defer func() { _ = own.Close() }()
	if _, err := a.dir.certificateAt(ctx, a.Address, enrol.ClientPort); err != nil {
		return "", fmt.Errorf("this server does not answer: %w", err)
	}
	snapshot, err := own.Snapshot(ctx)
	if err != nil {
		return "", err
	}
	defer func() { _ = snapshot.Close() }()
	file, err := renameio.NewPendingFile(path, renameio.WithStaticPermissions(0o600), renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Cleanup() }()
	archive := zip.NewWriter(file)
	part, err := archive.Create(headerName)
	if err == nil {
		err = json.NewEncoder(part).Encode(header{1, a.Cluster, authority})
	}
	if err == nil {
		part, err = archive.Create(snapshotName)
	}
	if err == nil {
		_, err = io.Copy(part, snapshot)
	}
	if err := errors.Join(err, archive.Close()); err != nil {
		return "", err
	}
	return path, file.CloseAtomicallyReplace()
}

// scheduled lists this server's backups, the oldest first, and gives the newest's time.
func (d Dir) scheduled() (paths []string, newest time.Time) {
	entries, _ := os.ReadDir(d.Path("backups")) // With no folder there are none.
	for _, entry := range entries {
		if made, err := time.Parse(backupPattern, "backups/"+entry.Name()); err == nil {
			paths, newest = append(paths, d.Path("backups/"+entry.Name())), made
		}
	}
	return paths, newest
}

func (r *running) backUpIfDue(ctx context.Context) error {
	interval := time.Duration(r.Cluster.BackupInterval)
	paths, newest := r.dir.scheduled()
	if interval == 0 || time.Since(newest).Abs() < interval {
		return nil
	}
	_, err := r.Backup(ctx, r.dir.Path(time.Now().UTC().Format(backupPattern)))
	for i := 0; i < len(paths)+1-max(1, int(r.Cluster.BackupsKept)) && err == nil; i++ {
		err = os.Remove(paths[i])
	}
	return err
}
