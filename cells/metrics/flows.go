package metrics

// collectFlows has nothing for an operator without --flows.
func (c *collector) collectFlows(m emitter) {
	stats, on := c.Flows.Stats()
	if !on {
		return
	}
	m.gauge("flows_recording", "With --flows, whether this node records and stores its connections. `netreap doctor` says why not.", number(stats.Recording))
	m.gauge("flow_records", "Kinds of connection that this node remembers.", float64(stats.Records))
	m.gauge("flow_records_bytes", "Their size in the kvstore.", float64(stats.Bytes))
	m.counter("flow_writes_total", "Writes of them to the kvstore.", float64(stats.Writes))
	m.counter("flow_events_total", "Hubble's events that told of a connection.", float64(stats.Events))
	m.counter("flow_events_lost_total", "Events that Hubble says it lost.", float64(stats.Lost))
}
