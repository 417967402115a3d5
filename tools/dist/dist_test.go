package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPackageVersion(t *testing.T) {
	for described, want := range map[string]string{
		"v1.2.0":                  "1.2.0",
		"v1.2.0-rc.1":             "1.2.0~rc.1",
		"v1.2.0-3-gabc1234":       "1.2.0+3.gabc1234",
		"v1.2.0-rc.1-3-gab-dirty": "1.2.0~rc.1+3.gab+dirty",
		"70c990f":                 "0~70c990f",
		"devel":                   "0~devel",
	} {
		require.Equal(t, want, packageVersion(described))
	}
}

func TestParsePlatforms(t *testing.T) {
	platforms, err := parsePlatforms("linux/amd64,darwin/arm64")
	require.NoError(t, err)
	require.Equal(t, []platform{{"linux", "amd64"}, {"darwin", "arm64"}}, platforms)

	for _, list := range []string{"", "linux", "windows/amd64", "linux/386", "linux/amd64,linux/amd64"} {
		_, err := parsePlatforms(list)
		require.Error(t, err, list)
	}
}

func untar(t *testing.T, data []byte) map[string][]byte {
	files := map[string][]byte{}
	for r := tar.NewReader(bytes.NewReader(data)); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		require.NoError(t, err)
		files[header.Name], err = io.ReadAll(r)
		require.NoError(t, err)
	}
}

func TestTheImageLeadsToEachPlatformsProgram(t *testing.T) {
	var builds []build
	for _, arch := range []string{"amd64", "arm64"} {
		builds = append(builds, build{platform{"linux", arch}, file{"netreap", []byte(arch), true}, file{"netreap-cni", nil, true}})
	}
	archive, err := image("v1.0.0", builds)
	require.NoError(t, err)
	files := untar(t, archive)
	blob := func(d descriptor) []byte {
		data := files["blobs/sha256/"+strings.TrimPrefix(d.Digest, "sha256:")]
		require.Equal(t, d.Digest, digest(data))
		require.Len(t, data, d.Size)
		return data
	}
	var top, index manifest
	require.NoError(t, json.Unmarshal(files["index.json"], &top))
	require.NoError(t, json.Unmarshal(blob(top.Manifests[0]), &index))
	require.Len(t, index.Manifests, len(builds))
	for _, entry := range index.Manifests {
		var one manifest
		var config imageConfig
		require.NoError(t, json.Unmarshal(blob(entry), &one))
		require.NoError(t, json.Unmarshal(blob(one.Config), &config))
		require.Equal(t, entry.Platform, config.platform)
		packed, err := gzip.NewReader(bytes.NewReader(blob(one.Layers[0])))
		require.NoError(t, err)
		layer, err := io.ReadAll(packed)
		require.NoError(t, err)
		require.Equal(t, []string{digest(layer)}, config.RootFS.DiffIDs)
		require.Equal(t, config.Arch, string(untar(t, layer)[config.Config.Entrypoint[0][1:]]))
	}
}
