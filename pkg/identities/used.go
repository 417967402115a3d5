package identities

import (
	"path"
	"slices"

	"github.com/netreap/netreap/pkg/store"
)

// Used returns the Identities that some node holds for an endpoint.
func (s Snapshot) Used() []store.Entry {
	held := map[string]bool{}
	for _, user := range s.users {
		held[string(user.Value)] = true
	}
	return slices.DeleteFunc(slices.Clone(s.Identities), func(identity store.Entry) bool { return !held[path.Base(identity.Key)] })
}
