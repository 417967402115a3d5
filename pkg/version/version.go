// Package version names this build.
package version

// version is set by the linker.
var version = "devel"

// String is the release's name.
func String() string { return version }
