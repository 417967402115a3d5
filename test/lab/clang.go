//go:build linux

package lab

import (
	"fmt"
	"path/filepath"

	"github.com/netreap/netreap/test/tools"
)

// objectCache is in the lab's cache, and containerObjectCache is where an agent in a container finds that.
const (
	objectCache          = "bpf-objects"
	containerObjectCache = "/run/cilium/" + objectCache
)

// clangScript is the agents' compiler. Compiling the datapath is most of a
// node's start, so objects are kept by their flags and preprocessed source, as
// ccache does. Cilium 1.15 predates some of this compiler's warnings.
const clangScript = `#!/bin/sh
set -e
clang=` + llvmBin + `/clang cache='%s'
case "$*" in
*" -c "*" -o -") ;;
*) exec $clang "$@" -Wno-error ;;
esac
key=$({ $clang --version; printf '%%s\n' "$@" | grep -v '^-I'; $clang "$@" -w -E -P; } | sha256sum | cut -c-40)
if [ ! -e "$cache/$key" ]; then
	mkdir -p "$cache"
	find "$cache" -type f -mtime +1 -delete || true
	new=$(mktemp "$cache/new.XXXXXX")
	$clang "$@" -Wno-error >"$new"
	mv "$new" "$cache/$key"
fi
touch "$cache/$key"
exec cat "$cache/$key"
`

func (l *Lab) installClang() error {
	cache, err := tools.CacheDir()
	if err != nil {
		return err
	}
	return writeFiles(l.Dir, map[string]string{"bin/clang": fmt.Sprintf(clangScript, filepath.Join(cache, objectCache))})
}
