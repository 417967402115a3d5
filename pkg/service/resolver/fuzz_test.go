package resolver

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/service"
)

func FuzzNames(f *testing.F) {
	for _, name := range []string{"web.shop", "10-0-0-1.web.shop", "fd00--1.web.shop", "_web._tcp.shop", "_http._udp.web.shop"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, front string) {
		labels := strings.Split(strings.ToLower(front), ".")
		if len(labels) < 2 {
			return
		}
		asked, known := parse(labels)
		if known {
			require.Equal(t, labels[len(labels)-1], asked.service.Namespace, "no name may lead into another namespace")
		}
		if name, ok := service.ParseName(front + "." + service.Domain); ok {
			require.True(t, known)
			require.Equal(t, name, asked.service)
		}
	})
}
