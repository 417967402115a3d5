package tlsfiles_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/servers"
)

// A client starts with files from another authority than its server's, which are then replaced.
func TestRenewedFilesAreReadAgain(t *testing.T) {
	type request func(context.Context) error
	onStore := func(t *testing.T, settings store.Settings, option string, good, mine *servers.Certificates) request {
		text, err := os.ReadFile(settings.Options[option])
		require.NoError(t, err)
		text = []byte(strings.NewReplacer(good.CA, mine.CA, good.Cert, mine.Cert, good.Key, mine.Key).Replace(string(text)))
		require.NoError(t, os.WriteFile(settings.Options[option], text, 0o600))
		s := servers.Open(t, settings)
		return func(ctx context.Context) error {
			_, _, err := s.List(ctx, "p/")
			return err
		}
	}
	for name, connect := range map[string]func(t *testing.T, good, mine *servers.Certificates) request{
		"etcd": func(t *testing.T, good, mine *servers.Certificates) request {
			return onStore(t, servers.StartEtcd(t, servers.Options{TLS: good}).Settings, "etcd.config", good, mine)
		},
		"consul": func(t *testing.T, good, mine *servers.Certificates) request {
			return onStore(t, servers.StartConsul(t, servers.Options{TLS: good}).Settings, "consul.tlsconfig", good, mine)
		},
		"nomad": func(t *testing.T, good, mine *servers.Certificates) request {
			client, err := nomad.NewClientFor(&api.Config{
				Address:   servers.StartNomad(t, servers.Options{TLS: good}).Address,
				TLSConfig: &api.TLSConfig{CACert: mine.CA, ClientCert: mine.Cert, ClientKey: mine.Key},
			}, "")
			require.NoError(t, err)
			return func(ctx context.Context) error {
				_, _, err := client.Variables(ctx, "p/", 0, 0)
				return err
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			good, mine := servers.NewCertificates(t), servers.NewCertificates(t)
			ask := connect(t, good, mine)
			require.ErrorContains(t, ask(t.Context()), "unknown authority")
			replace := func(old, renewed string) error { return errors.Join(os.Remove(old), os.Link(renewed, old)) }
			require.NoError(t, errors.Join(replace(mine.CA, good.CA), replace(mine.Cert, good.Cert), replace(mine.Key, good.Key)))
			require.EventuallyWithT(t, func(c *assert.CollectT) { assert.NoError(c, ask(t.Context())) }, time.Minute, 50*time.Millisecond)
		})
	}
}
