package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// inAllocation is a file in the directory that a test shares with the task.
func inAllocation(name string) string { return filepath.Join(os.Getenv("NOMAD_ALLOC_DIR"), name) }

// answerAsInstance serves four paths: /echo is for a pool, /who gives the allocation's ID, /health fails while
// the file "sick" exists, and /hold gives the ID and then a dot every 100 ms for as long as the task runs.
func answerAsInstance(conn net.Conn, request string) (handled bool, err error) {
	const ok = "HTTP/1.0 200 OK\r\n\r\n"
	switch {
	case strings.HasPrefix(request, "GET /who"):
		_, err = io.WriteString(conn, ok+os.Getenv("NOMAD_ALLOC_ID"))
	case strings.HasPrefix(request, "GET /health"):
		if _, absent := os.Stat(inAllocation("sick")); absent != nil {
			if strings.HasPrefix(request, "GET /health?note") {
				// The file is made only if it is absent, so its time tells a test when the check first passed.
				if file, err := os.OpenFile(inAllocation("passed"), os.O_CREATE|os.O_EXCL, 0o644); err == nil {
					_ = file.Close()
				}
			}
			return false, nil
		}
		_, err = io.WriteString(conn, "HTTP/1.0 503 Sick\r\n\r\n")
	case strings.HasPrefix(request, "GET /hold"):
		err = conn.SetDeadline(time.Time{})
		for text := os.Getenv("NOMAD_ALLOC_ID"); err == nil; text = "." {
			_, err = io.WriteString(conn, text)
			time.Sleep(100 * time.Millisecond)
		}
	case strings.HasPrefix(request, "GET /echo"):
		err = echo(conn)
	default:
		return false, nil
	}
	return true, err
}

// serveUDP answers each datagram with the allocation's ID.
func serveUDP(port string) error {
	conn, err := net.ListenPacket("udp4", ":"+port)
	for err == nil {
		var from net.Addr
		if _, from, err = conn.ReadFrom(make([]byte, 64)); err == nil {
			_, _ = conn.WriteTo([]byte(os.Getenv("NOMAD_ALLOC_ID")), from) // The caller reports a missing answer.
		}
	}
	return err
}

// call looks the name up for each new connection, with the task's own name servers. Each call adds a line
// to the file "calls": when it began and how long it took, in nanoseconds, then "ok" and who answered, or "failed" and why.
func call(address string) error {
	log, err := openCalls()
	if err != nil {
		return err
	}
	for range time.Tick(20 * time.Millisecond) {
		go func() {
			start := time.Now()
			who, err := callOnce(address)
			logCall(log, start, who, err)
		}()
	}
	return nil
}

func openCalls() (*os.File, error) {
	return os.OpenFile(inAllocation("calls"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
}

func logCall(log io.Writer, start time.Time, who string, failure error) {
	outcome := "ok " + who
	if failure != nil {
		outcome = "failed " + strings.ReplaceAll(failure.Error(), "\n", "; ")
	}
	_, _ = fmt.Fprintln(log, start.UnixNano(), int64(time.Since(start)), outcome) // A test misses the line.
}

func callOnce(address string) (who string, err error) {
	conn, err := net.DialTimeout("tcp", address, 8*time.Second)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	err = conn.SetDeadline(time.Now().Add(3 * time.Second))
	_, errWrite := io.WriteString(conn, "GET /who HTTP/1.0\r\n\r\n")
	reply, errRead := io.ReadAll(conn)
	if _, who, _ = strings.Cut(string(reply), "\r\n\r\n"); who == "" {
		errRead = cmp.Or(errRead, errors.New("no answer"))
	}
	return who, errors.Join(err, errWrite, errRead)
}
