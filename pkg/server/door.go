package server

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/netreap/netreap/pkg/server/enrol"
	"github.com/netreap/netreap/pkg/server/pki"
)

const (
	// An address may be refused refusalBurst times at once, and then once in each refusalGap.
	refusalBurst = 10
	refusalGap   = 2 * time.Second
	// mostAddresses is how many refused addresses are remembered. At that number all are forgotten.
	mostAddresses = 4096
)

// door is the HTTPS server at which machines join and renew.
type door struct {
	admin *Admin
	log   *slog.Logger

	mu       sync.Mutex
	refusals map[string]*rate.Limiter
}

func (d *door) serve(ctx context.Context, listener net.Listener) error {
	routes := http.NewServeMux()
	routes.HandleFunc("POST "+enrol.JoinPath, d.handle)
	routes.HandleFunc("POST "+enrol.RenewPath, d.handle)
	server := &http.Server{
		Handler: routes, ReadTimeout: requestTimeout, IdleTimeout: time.Second, ErrorLog: slog.NewLogLogger(d.log.Handler(), slog.LevelDebug),
		// Admin.renew verifies the client's certificate, since TLS would reject one that has recently expired.
		TLSConfig: &tls.Config{MinVersion: tls.VersionTLS13, ClientAuth: tls.RequestClientCert, GetCertificate: d.certificate},
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// certificate returns the server's certificate followed by the authority's, of which a joining machine has only the fingerprint.
func (d *door) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	files := d.admin.dir.tlsFiles()
	own, errOwn := tls.LoadX509KeyPair(files.CertFile, files.KeyFile)
	authority, errAuthority := pki.Read(files.TrustedCAFile)
	if err := errors.Join(errOwn, errAuthority); err != nil {
		return nil, err
	}
	own.Certificate = append(own.Certificate, authority.Raw)
	return &own, nil
}

func (d *door) limiter(address string, add bool) *rate.Limiter {
	d.mu.Lock()
	defer d.mu.Unlock()
	if add && d.refusals[address] == nil {
		if d.refusals == nil || len(d.refusals) >= mostAddresses {
			d.refusals = map[string]*rate.Limiter{}
		}
		d.refusals[address] = rate.NewLimiter(rate.Every(refusalGap), refusalBurst)
	}
	return d.refusals[address]
}

func (d *door) handle(w http.ResponseWriter, r *http.Request) {
	from, _, _ := net.SplitHostPort(r.RemoteAddr)
	if limiter := d.limiter(from, false); limiter != nil && limiter.Tokens() < 1 {
		http.Error(w, "too many requests from this address have been refused: wait some seconds", http.StatusTooManyRequests)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), settling+requestTimeout)
	defer cancel()
	var request enrol.Request
	answer, err := enrol.Answer{}, errRaced
	if json.NewDecoder(http.MaxBytesReader(w, r.Body, enrol.MostBytes)).Decode(&request) != nil {
		err = enrol.Refusal("that is no request of netreap")
	}
	for errors.Is(err, errRaced) && ctx.Err() == nil {
		if r.URL.Path == enrol.JoinPath {
			answer, err = d.admin.join(ctx, request)
		} else {
			answer, err = d.admin.renew(ctx, request, r.TLS.PeerCertificates)
		}
	}
	switch _, refused := errors.AsType[enrol.Refusal](err); {
	case refused:
		d.limiter(from, true).Reserve()
		d.log.Warn("Refused a machine", "from", from, "reason", err)
		http.Error(w, err.Error(), http.StatusForbidden)
	case err != nil:
		d.log.Error("Cannot answer a machine", "from", from, "error", err)
		http.Error(w, noQuorum(err).Error(), http.StatusServiceUnavailable)
	default:
		if r.URL.Path == enrol.JoinPath && !request.Preview {
			d.log.Info("A machine has joined", "from", from, "role", request.Role, "name", request.Name)
		}
		_ = json.NewEncoder(w).Encode(answer) // A machine that has hung up will ask again.
	}
}
