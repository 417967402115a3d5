package status

import (
	"maps"
	"slices"

	"github.com/netreap/netreap/pkg/report"
)

// SetFaults replaces the faults that one check finds, which is none once they are
// over. Each is logged when it comes and when it goes. A fault's text must
// stay the same while it lasts, since every change is a write to the kvstore.
func (r *Report) SetFaults(check string, faults ...report.Fault) {
	r.faultsMu.Lock()
	before := r.faults[check]
	r.faults[check] = faults
	r.faultsMu.Unlock()
	if slices.Equal(before, faults) {
		return
	}
	for _, f := range faults {
		if !slices.Contains(before, f) {
			r.log.Error("Packets may disagree with the policies", "fault", string(f.Kind), "subject", f.Subject, "cause", f.Cause, "remedy", f.Remedy)
		}
	}
	for _, f := range before {
		if !slices.ContainsFunc(faults, func(now report.Fault) bool { return now.Kind == f.Kind && now.Subject == f.Subject }) {
			r.log.Info("A fault is over", "fault", string(f.Kind), "subject", f.Subject)
		}
	}
	r.Update(func(*report.Node) {})
}

// Faults lists what every check finds now, in no order.
func (r *Report) Faults() []report.Fault {
	r.faultsMu.Lock()
	defer r.faultsMu.Unlock()
	return slices.Concat(slices.Collect(maps.Values(r.faults))...)
}
