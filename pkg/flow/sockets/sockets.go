// Package sockets finds the connections that a node's workloads have open. An idle one sends no packet for Hubble to see.
//
// It reads /proc/PID/net of one process in each network namespace, which needs no privilege.
// The agent's own table of connections would need the right to use BPF, and forgets one that is idle for hours.
package sockets

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/netreap/netreap/pkg/flow"
)

// Connection is a connected socket of a workload.
type Connection struct {
	Protocol      flow.Protocol
	Local, Remote netip.AddrPort
	// Accepted says that the remote end began it.
	Accepted bool
}

// The states of a socket, as /proc has them.
const (
	established = "01"
	listening   = "0A"
)

// mostOfOne bounds the connections that are kept of one namespace. So many are mostly a pool's, which differ only in the client's port.
const mostOfOne = 20000

// Read lists the connections of the namespaces that have one of the addresses, under a mount of the node's /proc.
// It also says which of the addresses it found.
func Read(proc string, addresses map[netip.Addr]bool) (all []Connection, found map[netip.Addr]bool, err error) {
	processes, err := os.ReadDir(proc)
	if err != nil {
		return nil, nil, err
	}
	found = map[netip.Addr]bool{}
	seen := map[uint64]bool{}
	for _, process := range processes {
		if _, err := strconv.Atoi(process.Name()); err != nil {
			continue
		}
		dir := filepath.Join(proc, process.Name(), "net")
		// Each namespace's file has an inode of its own.
		info, err := os.Stat(filepath.Join(dir, "tcp"))
		if err != nil {
			continue
		}
		inode := info.Sys().(*syscall.Stat_t).Ino
		if seen[inode] {
			continue
		}
		own, err := addressesOf(dir)
		own = slices.DeleteFunc(own, func(a netip.Addr) bool { return !addresses[a] })
		var some []Connection
		if err == nil && len(own) > 0 {
			some, err = connectionsOf(dir, addresses)
		}
		// A process that ends meanwhile leaves its namespace to the next.
		if seen[inode] = err == nil; err == nil {
			all = append(all, some...)
			for _, address := range own {
				found[address] = true
			}
		}
	}
	return all, found, nil
}

// addressesOf lists a namespace's own addresses.
func addressesOf(dir string) (own []netip.Addr, err error) {
	var last netip.Addr
	err = eachLine(filepath.Join(dir, "fib_trie"), func(line []byte) {
		if text, isLeaf := bytes.CutPrefix(bytes.TrimSpace(line), []byte("|-- ")); isLeaf {
			last, _ = netip.ParseAddr(string(text))
		} else if bytes.HasSuffix(line, []byte("/32 host LOCAL")) {
			own = append(own, last)
		}
	})
	// A kernel without IPv6 has no such file.
	_ = eachLine(filepath.Join(dir, "if_inet6"), func(line []byte) {
		var raw [16]byte
		if _, err := hex.Decode(raw[:], line[:min(len(line), 2*len(raw))]); err == nil {
			own = append(own, netip.AddrFrom16(raw))
		}
	})
	return own, err
}

func connectionsOf(dir string, addresses map[netip.Addr]bool) (all []Connection, err error) {
	listens := map[uint16]bool{}
	for name, protocol := range map[string]flow.Protocol{"tcp": flow.TCP, "tcp6": flow.TCP, "udp": flow.UDP, "udp6": flow.UDP} {
		err := eachLine(filepath.Join(dir, name), func(line []byte) {
			// Most lines of a busy namespace are connections that have closed, and are not worth parsing.
			_, line, _ = bytes.Cut(line, []byte(": "))
			local, line, _ := bytes.Cut(line, []byte(" "))
			remote, line, _ := bytes.Cut(line, []byte(" "))
			switch state := string(line[:min(len(line), 2)]); {
			case state == listening:
				listens[parse(local).Port()] = true
			case state == established && len(all) < mostOfOne:
				c := Connection{Protocol: protocol, Local: parse(local), Remote: parse(remote)}
				// A UDP server may connect a socket to its client too.
				if addresses[c.Local.Addr()] && c.Remote.Addr() != c.Local.Addr() && (protocol == flow.TCP || c.Local.Port() >= flow.FirstEphemeral) {
					all = append(all, c)
				}
			}
		})
		if err != nil && name == "tcp" {
			return nil, err
		}
	}
	for i, c := range all {
		// A server that is shutting down no longer listens.
		all[i].Accepted = c.Protocol == flow.TCP && (listens[c.Local.Port()] || c.Local.Port() < flow.FirstEphemeral && c.Remote.Port() >= flow.FirstEphemeral)
	}
	return all, nil
}

// parse reads an address and port such as "0100007F:1F90", whose address is 32-bit words in the machine's own order.
func parse(text []byte) netip.AddrPort {
	address, port, _ := bytes.Cut(text, []byte(":"))
	raw, _ := hex.AppendDecode(nil, address) // What is no address gives the zero one below.
	for word := range slices.Chunk(raw[:len(raw)&^3], 4) {
		binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
	}
	parsed, _ := netip.AddrFromSlice(raw)
	number, _ := strconv.ParseUint(string(port), 16, 16)
	return netip.AddrPortFrom(parsed.Unmap(), uint16(number))
}

// eachLine does not hold the file in memory, which can have a line for each of a hundred thousand closed connections.
func eachLine(path string, visit func([]byte)) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	lines := bufio.NewScanner(file)
	for lines.Scan() {
		visit(lines.Bytes())
	}
	return lines.Err()
}
