package services

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/google/renameio/v2"

	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/service/balancer"
)

const (
	// writeGap leaves the agent a moment of quiet to read the file in, and joins a burst of changes into one reload.
	writeGap = 10 * time.Millisecond
	// verifyInterval is how often the agent is asked whether it has loaded the file, and verifyWait is how long loading may take.
	verifyInterval = 10 * time.Second
	verifyWait     = 3 * time.Second
)

// sink keeps the agent's file equal to the rows that have users.
type sink struct {
	*Services
	path string

	mu      sync.Mutex
	content balancer.Content
	written []byte
}

// openSink takes over what the last operator left. Who has looked those services up is not known, so any running workload may have.
func (s *Services) openSink(path string) (*sink, error) {
	content, err := balancer.Load(path)
	_, errFolder := os.Stat(filepath.Dir(path))
	if err := errors.Join(err, errFolder); err != nil {
		return nil, err
	}
	s.in.Directory.remember(content.Services)
	txn := s.in.DB.WriteTxn(s.table)
	defer txn.Commit()
	for _, known := range content.Services {
		if _, _, found := s.table.Get(txn, rowByName.Query(known.Name)); !found && s.in.Directory.Address(known.Name).IsValid() {
			row := Row{Service: known, feed: service.NewFeed(known.Instances)}.withUser(netip.Addr{})
			if _, _, err := s.table.Insert(txn, new(s.assembled(row))); err != nil {
				return nil, err
			}
		}
	}
	written, _ := os.ReadFile(path) // An absent file is written.
	return &sink{Services: s, path: path, content: content, written: written}, nil
}

func (k *sink) run(ctx context.Context) {
	for {
		rows, rowsChanged := k.table.AllWatch(k.in.DB.ReadTxn())
		own, listening, ownChanged := k.own.Get()
		standbys, known, standbysChanged := k.standbys.Get()
		content := k.current()
		if known {
			content.Standbys = standbys
		}
		if listening {
			content.Resolvers = []netip.AddrPort{own.Address}
		}
		content.Services = nil
		taken := map[netip.Addr]bool{}
		for row := range rows {
			if row.held() && row.ready() && !taken[row.Address] {
				content.Services, taken[row.Address] = append(content.Services, row.Service), true
			}
		}
		var retry <-chan time.Time
		if wrote, err := k.write(content); err != nil {
			retry = time.After(time.Second)
		} else if wrote {
			pause.For(ctx, writeGap)
		}
		select {
		case <-rowsChanged:
		case <-ownChanged:
		case <-standbysChanged:
		case <-retry:
		case <-ctx.Done():
			return
		}
	}
}

func (k *sink) current() balancer.Content {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.content
}

func (k *sink) write(content balancer.Content) (wrote bool, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.content = content
	return k.flush()
}

// restore writes the file again if someone has changed or removed it. The agent would lose its services at its next start.
func (k *sink) restore() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.written, _ = os.ReadFile(k.path) // One that cannot be read is written.
	_, _ = k.flush()                   // It reports its own failure.
}

// flush writes the content, unless the file has it. The caller must hold mu.
func (k *sink) flush() (wrote bool, err error) {
	text := k.content.Encode()
	if bytes.Equal(text, k.written) {
		return false, nil
	}
	if err := renameio.WriteFile(k.path, text, 0o644, renameio.WithTempDir(filepath.Dir(k.path))); err != nil {
		// The error names a temporary file, which is another each time.
		if cause := errors.Unwrap(err); cause != nil {
			err = cause
		}
		return false, k.fail("write", service.Problem{
			Kind: service.ProblemNode, Subject: k.path, Cause: "it cannot be written, so the agent keeps its last instances: " + err.Error(),
			Remedy: "make room, and let netreap write in that directory",
		})
	}
	k.setProblems("write")
	k.written = text
	k.loads.Add(1)
	return true, nil
}

// confirm marks a row as loaded once the agent shows it, which is what a look-up waits for.
func (s *Services) confirm(ctx context.Context) {
	awaited := func(r *Row) bool { return r.held() && !r.Loaded && len(r.Ports) > 0 }
	for since := time.Now(); ctx.Err() == nil; {
		rows, changed := s.table.AllWatch(s.in.DB.ReadTxn())
		var next <-chan time.Time
		for row := range rows {
			if awaited(row) {
				// The longer the agent takes, the less often it is asked.
				next, changed = time.After(min(max(time.Since(since)/4, 3*time.Millisecond), time.Second)), nil
				break
			}
		}
		select {
		case <-ctx.Done():
		case <-changed:
			since = time.Now()
		case <-next:
			if frontends, err := s.in.Client.Frontends(ctx); err == nil {
				s.changeAll(func(r *Row) *Row {
					if !awaited(r) || !balancer.Datapath(frontends).Serves(r.Service) {
						return r
					}
					loaded := *r
					loaded.Loaded, since = true, time.Now()
					return &loaded
				})
			}
		}
	}
}

// verify reads the agent back. Tasks get the resolver only once the agent has been seen to lead to it.
func (k *sink) verify(ctx context.Context, health cell.Health) {
	defer k.setProblems("verify")
	if _, _, err := k.own.Await(ctx); err != nil {
		return
	}
	for ok := true; ok; ok = pause.For(ctx, verifyInterval) {
		k.restore()
		datapath, differs, err := k.compare(ctx)
		switch {
		case err != nil:
			// The datapath outlives the agent, whose absence is a fault of the node already.
			health.Degraded("Cannot read the agent's services", err)
		case differs == "":
			k.setProblems("verify")
			k.offerDNS()
			health.OK("The agent has the services")
		default:
			health.Degraded("The agent lacks services", k.fail("verify", service.Problem{
				Kind: service.ProblemAgent, Subject: "cilium-agent", Cause: "it does not take the services from " + k.path + ": " + differs,
				Remedy: "check that it sees the same directory as netreap, and see its log; restart it if that directory was replaced",
			}))
			k.changeAll(func(r *Row) *Row {
				next := *r
				next.Loaded = r.Loaded && datapath.Serves(r.Service)
				return &next
			})
		}
		k.decided.Set(struct{}{})
	}
}

func (k *sink) compare(ctx context.Context) (datapath balancer.Datapath, differs string, err error) {
	for start := time.Now(); time.Since(start) < verifyWait && pause.For(ctx, max(writeGap, time.Since(start)/2)); {
		before := k.current()
		if datapath, err = k.in.Client.Frontends(ctx); err != nil {
			return nil, "", err
		}
		if differs = datapath.Differs(k.current()); len(before.Resolvers) > 0 && (differs == "" || datapath.Differs(before) == "") {
			return datapath, "", nil
		}
	}
	return datapath, differs, ctx.Err()
}

func (s *Services) offerDNS() {
	path := s.in.Config.CNIDNSFile
	_, err := os.Stat(path)
	if err != nil {
		note := []byte("While this file exists, netreap-cni gives each task netreap's resolver.\n")
		err = errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, note, 0o644))
	}
	if err != nil {
		s.setProblems("offer", service.Problem{
			Kind: service.ProblemNode, Subject: "--cni-dns-file", Cause: "it cannot be written, so tasks do not get the resolver: " + err.Error(),
			Remedy: "let netreap write there",
		})
		return
	}
	s.setProblems("offer")
}
