package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"path"
	"time"
)

// stamp, in Unix time, is the date of every file, so that a build can be repeated byte for byte.
const stamp = 1767225600

type file struct {
	name       string
	data       []byte
	executable bool
}

// under moves files into a directory.
func under(dir string, files []file) (moved []file) {
	for _, f := range files {
		f.name = path.Join(dir, f.name)
		moved = append(moved, f)
	}
	return moved
}

// tarball gives each file to root, and precedes it with its directories.
func tarball(files []file) ([]byte, error) {
	var out bytes.Buffer
	w, made, date := tar.NewWriter(&out), map[string]bool{}, time.Unix(stamp, 0)
	for _, f := range files {
		for i, char := range f.name {
			if dir := f.name[:i] + "/"; char == '/' && !made[dir] {
				made[dir] = true
				if err := w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: 0o755, ModTime: date, Format: tar.FormatGNU}); err != nil {
					return nil, err
				}
			}
		}
		header := &tar.Header{Name: f.name, Size: int64(len(f.data)), Mode: 0o644, ModTime: date, Format: tar.FormatGNU}
		if f.executable {
			header.Mode = 0o755
		}
		if err := w.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := w.Write(f.data); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return out.Bytes(), err
}

func compress(data []byte) ([]byte, error) {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write(data)
	err = errors.Join(err, w.Close())
	return out.Bytes(), err
}

func tarGzip(files []file) ([]byte, error) {
	data, err := tarball(files)
	if err != nil {
		return nil, err
	}
	return compress(data)
}
