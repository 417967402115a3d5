package metrics

// collectServices has nothing for an operator without --services.
func (c *collector) collectServices(m emitter) {
	stats, on := c.Services.Stats()
	if !on {
		return
	}
	m.gauge("services", "With --services, the services of the cluster that have an address.", float64(stats.Known))
	m.gauge("services_held", "The services that this node's workloads use, which its agent balances.", float64(stats.Held))
	m.gauge("services_unserved", "Those of them that have no healthy instance.", float64(stats.Unserved))
	m.gauge("service_problems", "Reasons why calls by name from this node may fail. `netreap doctor` names them.", float64(len(c.Services.Problems())))
	m.counter("service_loads_total", "Writes of the agent's file of services, each of which it reloads whole.", float64(stats.Loads))
	for outcome, count := range stats.Queries {
		m.counter("dns_queries_total", "Queries to this node's resolver.", float64(count), "outcome", outcome.String())
	}
	for health, count := range c.Instances.Count() {
		m.gauge("service_instances", "Instances of services on this node, as they were last published.", float64(count), "health", string(health))
	}
}
