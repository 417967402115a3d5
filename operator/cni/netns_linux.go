package main

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

// linkMissing is true only if it is certain that the network namespace at path has no such link.
func linkMissing(path, name string) (missing bool, err error) {
	if path == "" || name == "" {
		return false, errors.New("CNI_NETNS or CNI_IFNAME is not set")
	}
	netns, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	defer func() { _ = netns.Close() }()

	var links []net.Interface
	done := make(chan error)
	go func() {
		// The thread stays locked, and so ends with this goroutine.
		runtime.LockOSThread()
		err := unix.Setns(int(netns.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			links, err = net.Interfaces()
		}
		done <- err
	}()
	if err := <-done; err != nil {
		return false, fmt.Errorf("looking into %s: %w", path, err)
	}
	return !slices.ContainsFunc(links, func(link net.Interface) bool { return link.Name == name }), nil
}
