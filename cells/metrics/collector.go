package metrics

import (
	"slices"
	"strings"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/netreap/netreap/cells/doctor"
	"github.com/netreap/netreap/cells/flows"
	"github.com/netreap/netreap/cells/housekeeping"
	"github.com/netreap/netreap/cells/instances"
	"github.com/netreap/netreap/cells/policy"
	"github.com/netreap/netreap/cells/self"
	"github.com/netreap/netreap/cells/services"
	"github.com/netreap/netreap/cells/status"
	"github.com/netreap/netreap/pkg/diagnose"
	"github.com/netreap/netreap/pkg/report"
)

type sources struct {
	cell.In

	Self      *self.Self
	Report    *status.Report
	Sweeper   *housekeeping.Sweeper
	Policies  *policy.Policies
	Doctor    *doctor.Doctor
	Services  *services.Services
	Instances *instances.Instances
	Flows     *flows.Flows
}

// collector reads the operator's own memory at each scrape. Every label's
// values come from the program, never from a job or a policy.
type collector struct{ sources }

// Describe leaves the collector unchecked, since its series come and go with the leadership.
func (*collector) Describe(chan<- *prometheus.Desc) {}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	s, faults, m := c.Self.Status(), countByKind(c.Report.Faults()), emitter(out)
	m.gauge("build_info", "Always 1.", 1, "version", s.Report.Version, "agent_version", s.Report.Agent, "cluster_name", s.Cluster)
	m.gauge("ready", "Whether /readyz succeeds.", number(s.Awaited == "" && len(faults) == 0))
	for _, kind := range report.FaultKinds() {
		cause, remedy := kind.Outline()
		m.gauge("faults", "Reasons why packets on this node may disagree with the policies.", float64(faults[kind]), "kind", string(kind))
		m.gauge("fault_info", "Always 1. It gives alerts the cause and the remedy of a kind of fault.", 1, "kind", string(kind), "cause", cause, "remedy", remedy)
	}
	m.gauge("leader", "Whether this operator leads the cluster.", number(s.Leading != nil), "cluster_name", s.Cluster)
	for _, part := range s.Health {
		m.gauge("component_up", "Whether a part of the operator works.", number(part.OK), "component", part.Name)
		m.counter("errors_total", "Failures of a part of the operator.", float64(part.Failures), "component", part.Name)
	}

	m.gauge("policies", "Policies that the agent has confirmed.", float64(s.Report.Policies))
	m.gauge("policies_refused", "Stored policies that are not enforced as written.", float64(s.Report.ProblemCount))
	pending, last := c.Policies.Lag()
	m.gauge("policy_lag_seconds", "How long the oldest change that is not yet enforced has waited.", pending.Seconds())
	m.gauge("policy_last_lag_seconds", "The time from seeing the last change until it was enforced.", last.Seconds())
	for name, source := range s.Report.Sources {
		if source.Revision == 0 && source.Digest == "" {
			continue
		}
		m.gauge("policy_revision", "The store's revision when the policies that are enforced were read.", float64(source.Revision), "source", name)
	}

	var unlabelled, lag float64
	for _, e := range s.Endpoints {
		if !e.WaitingSince.IsZero() {
			unlabelled, lag = unlabelled+1, max(lag, time.Since(e.WaitingSince).Seconds())
		}
	}
	m.gauge("endpoints", "Endpoints of Nomad allocations on this node.", float64(len(s.Endpoints)))
	m.gauge("endpoints_unlabelled", "Endpoints that are not known to have their allocation's labels.", unlabelled)
	m.gauge("label_lag_seconds", "How long the oldest endpoint that lacks its labels has waited.", lag)

	holds := s.Report.Holds
	if s.Leading != nil {
		holds = slices.Concat(holds, s.Leading.Holds)
	}
	removed := c.Sweeper.Removed()
	for _, kind := range housekeeping.Kinds() {
		m.counter("removals_total", "What housekeeping has removed.", float64(removed[kind]), "kind", kind)
		m.held(holds, kind)
	}
	m.held(holds, "policies")
	m.held(holds, policy.KindKeptRules)

	c.collectServices(m)
	c.collectFlows(m)

	findings := map[diagnose.Check]float64{}
	for _, finding := range c.Doctor.Findings() {
		findings[finding.Check]++
	}
	for check, count := range findings {
		m.gauge("findings", "Findings of the operator's last check of itself.", count, "check", string(check))
	}
}

type emitter chan<- prometheus.Metric

func (m emitter) held(holds []report.Hold, kind string) {
	count := 0
	if i := slices.IndexFunc(holds, func(h report.Hold) bool { return h.Kind == kind }); i >= 0 {
		count = holds[i].Count
	}
	m.gauge("removals_held", "Removals that wait for `netreap confirm`.", float64(count), "kind", kind)
}

func (m emitter) gauge(name, help string, value float64, labels ...string) {
	m.emit(prometheus.GaugeValue, name, help, value, labels)
}

func (m emitter) counter(name, help string, value float64, labels ...string) {
	m.emit(prometheus.CounterValue, name, help, value, labels)
}

// emit takes labels as pairs of a name and a value.
func (m emitter) emit(kind prometheus.ValueType, name, help string, value float64, labels []string) {
	set := prometheus.Labels{}
	for pair := range slices.Chunk(labels, 2) {
		set[pair[0]] = strings.ToValidUTF8(pair[1], "?")
	}
	desc := prometheus.NewDesc("netreap_"+name, help, nil, set)
	metric, err := prometheus.NewConstMetric(desc, kind, value)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	m <- metric
}

func number(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}
