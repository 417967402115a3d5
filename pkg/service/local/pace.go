package local

import (
	"time"

	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/service"
)

const (
	// eager is the pause between two reads while a result is due, and calm the one once it is long overdue.
	eager   = 100 * time.Millisecond
	calm    = time.Second
	overdue = 6 * time.Second
	// longestPause bounds how late a check that an update has added is noticed.
	longestPause = 10 * time.Second
)

// Pace says when to read an allocation's checks next. Nomad sends no event for a new result, and each read costs its
// servers a request. But it runs a check at a fixed interval, so Pace reads eagerly only while a result is due.
type Pace struct {
	lastRead time.Time
	runs     map[string]checkRun
}

// checkRun is a result, and the earliest time at which it can have come.
type checkRun struct {
	result   nomad.CheckResult
	earliest time.Time
}

// Next takes what a read that began at now has found, and returns the pause until the next.
func (p *Pace) Next(now time.Time, a nomad.Allocation, found map[string]nomad.CheckResult) time.Duration {
	pause, runs := longestPause, make(map[string]checkRun, len(found))
	if len(found) == 0 {
		pause = calm / 4
	}
	intervals := map[string]time.Duration{}
	for _, block := range a.Services() {
		for _, check := range block.Checks {
			intervals[block.Name+"/"+check.Name] = check.Interval
		}
	}
	for id, result := range found {
		run, known := p.runs[id]
		if !known || run.result != result {
			if run = (checkRun{result, time.Unix(result.Timestamp, 0)}); known && p.lastRead.After(run.earliest) {
				run.earliest = p.lastRead
			}
		}
		runs[id] = run
		due := run.earliest
		if result.Status != "pending" {
			due = due.Add(intervals[result.Service+"/"+result.Check])
		}
		if now.Sub(due) > overdue {
			pause = min(pause, calm)
		} else {
			pause = min(pause, max(due.Sub(now), eager))
		}
	}
	p.lastRead, p.runs = now, runs
	return pause
}

// FromNomad converts what Nomad's client says.
func FromNomad(found map[string]nomad.CheckResult) Results {
	results := make(Results, 0, len(found))
	for _, r := range found {
		health := service.Starting
		switch r.Status {
		case "success":
			health = service.Healthy
		case "failure":
			health = service.Failing
		}
		results = append(results, Result{Service: r.Service, Check: r.Check, Task: r.Task, Health: health, At: time.Unix(r.Timestamp, 0)})
	}
	return results
}
