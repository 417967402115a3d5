// Command workload is what the lab's jobs run: it answers every TCP
// connection to the ports in its arguments with a short HTTP response.
// Its first act is to connect to the address in CONNECT_FIRST, if that is set.
// With CALL, it calls that HOST:PORT 50 times a second: see call. With TALK, it calls several targets: see talk.
package main

import (
	"errors"
	"io"
	"log"
	"net"
	"os"
	"strings"
	"time"
)

func main() {
	failed := make(chan error)
	if address := os.Getenv("CONNECT_FIRST"); address != "" {
		go hold(address)
	}
	if address := os.Getenv("CALL"); address != "" {
		go func() { failed <- call(address) }()
	}
	if targets := strings.Fields(os.Getenv("TALK")); len(targets) > 0 {
		go func() { failed <- talk(targets, os.Getenv("TALK_ONCE") != "") }()
	}
	for _, port := range os.Args[1:] {
		go func() { failed <- serve(port) }()
		if os.Getenv("ANSWER_UDP") != "" {
			go func() { failed <- serveUDP(port) }()
		}
	}
	if err := <-failed; err != nil {
		log.Fatal(err)
	}
}

// hold keeps a connection open. The kernel's counters tell how it fared.
func hold(address string) {
	if conn, err := net.Dial("tcp4", address); err == nil {
		time.Sleep(24 * time.Hour)
		_ = conn.Close()
	}
}

func serve(port string) error {
	listener, err := net.Listen("tcp4", ":"+port)
	if err != nil {
		return err
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		// Probes reset their connection, so a failed answer is not news.
		go func() { _ = answer(conn) }()
	}
}

func answer(conn net.Conn) (err error) {
	defer func() { err = errors.Join(err, conn.Close()) }()
	if err := conn.SetDeadline(time.Now().Add(5 * time.Second)); err != nil {
		return err
	}
	request := make([]byte, 4096)
	if _, err := conn.Read(request); err != nil {
		return err
	}
	if handled, err := answerAsInstance(conn, string(request)); handled {
		return err
	}
	_, err = io.WriteString(conn, "HTTP/1.0 200 OK\r\nContent-Length: 6\r\n\r\nhello\n")
	return err
}
