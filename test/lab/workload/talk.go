package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"
)

// patience is shorter than TCP's first retransmission, so a single dropped packet fails a call.
const patience = 900 * time.Millisecond

// talk calls each target five times a second, and logs as call does. With once, it calls each once and returns.
//
// A target is "tcp:HOST:PORT", "udp:HOST:PORT" or "pool:HOST:PORT". A pool is one connection that is
// made at the start, and sends no packet until the file "use-pool" exists.
func talk(targets []string, once bool) (err error) {
	log, err := openCalls()
	if err != nil {
		return err
	}
	pools := map[string]net.Conn{}
	for ; ; time.Sleep(200 * time.Millisecond) {
		for _, target := range targets {
			way, address, _ := strings.Cut(target, ":")
			_, unused := os.Stat(inAllocation("use-pool"))
			start := time.Now()
			var failure error
			switch {
			case way != "pool":
				failure = ask(way, address)
			case pools[target] == nil:
				pools[target], failure = openPool(address)
			case unused != nil:
				continue
			default:
				failure = exchange(pools[target], ".")
			}
			if logCall(log, start, target, failure); failure != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", target, failure))
			}
		}
		if once {
			return err
		}
		err = nil
	}
}

func ask(network, address string) error {
	conn, err := net.DialTimeout(network+"4", address, patience)
	if err != nil {
		return err
	}
	return errors.Join(exchange(conn, "GET / HTTP/1.0\r\n\r\n"), conn.Close())
}

func openPool(address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: patience, KeepAlive: -1}).Dial("tcp4", address)
	if err == nil {
		err = exchange(conn, "GET /echo")
	}
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func exchange(conn net.Conn, request string) error {
	errDeadline := conn.SetDeadline(time.Now().Add(patience))
	_, errWrite := io.WriteString(conn, request)
	_, errRead := conn.Read(make([]byte, 512))
	return errors.Join(errDeadline, errWrite, errRead)
}

// echo answers a pool, with no keep-alive of its own.
func echo(conn net.Conn) error {
	_, err := io.WriteString(conn, ".")
	if err = errors.Join(err, conn.SetDeadline(time.Time{}), conn.(*net.TCPConn).SetKeepAlive(false)); err == nil {
		_, err = io.Copy(conn, conn)
	}
	return err
}
