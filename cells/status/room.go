package status

import (
	"errors"

	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// NoteWrite takes the outcome of a write to the kvstore. The node has a fault
// from a write that is refused for the store's quota until one that is not.
func (r *Report) NoteWrite(err error) {
	var faults []report.Fault
	if errors.Is(err, store.ErrFull) {
		faults = []report.Fault{{Kind: report.FaultStoreFull, Subject: "etcd", Cause: store.ErrFull.Error(), Remedy: store.FullRemedy}}
	}
	r.SetFaults("room", faults...)
}
