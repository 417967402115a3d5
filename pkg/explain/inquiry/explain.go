package inquiry

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/explain/ways"
	"github.com/netreap/netreap/pkg/overview"
)

// Explanation is the answer to a Question.
type Explanation struct {
	// Allowed says that every connection is allowed.
	Allowed bool `json:"allowed"`
	// Unsettled says that some connection is unsettled.
	Unsettled   bool         `json:"unsettled,omitempty"`
	Port        string       `json:"port"`
	Connections []Connection `json:"connections"`
}

// Connection is the verdict on one source, destination and port.
type Connection struct {
	From Party `json:"from"`
	To   Party `json:"to"`
	// Port is set where it is not the one that was asked about: an instance's, a resolver's, or a label's.
	Port    string `json:"port,omitempty"`
	Allowed bool   `json:"allowed"`
	// Unsettled says that its ways disagree, or that one has no verdict.
	Unsettled bool `json:"unsettled,omitempty"`
	// Verdict is that of the first of Ways.
	explain.Verdict
	Ways []ways.Way `json:"ways"`
}

// Explain judges the connections that the question stands for.
func (c *Scene) Explain(ctx context.Context, asked Question) (Explanation, error) {
	sources, errFrom := c.find(ctx, &asked.from)
	destinations, errTo := c.targets(ctx, &asked.to, &asked.question)
	if err := errors.Join(errFrom, errTo); err != nil {
		return Explanation{}, err
	}
	return c.explainBetween(asked, sources, destinations)
}

// explainBetween is Explain for parties that have been found already.
func (c *Scene) explainBetween(asked Question, sources []Party, destinations []target) (Explanation, error) {
	to, q := asked.to, asked.question
	result := Explanation{Allowed: true, Port: q.String()}
	for _, source := range sources {
		found, err := c.connections(source, destinations, to.service != nil)
		if err != nil {
			return result, err
		}
		for _, one := range found {
			if one.Port == result.Port || to.service == nil && q.label == "" {
				one.Port = ""
			}
			result.Allowed, result.Unsettled = result.Allowed && one.Allowed, result.Unsettled || one.Unsettled
			result.Connections = append(result.Connections, one)
		}
	}
	if len(result.Connections) == 0 {
		return result, fmt.Errorf("--via %s: no such way leads to port %s of %s; --port is the port that the task listens on", q.via, result.Port, destinations[0].Name)
	}
	// The numbers that a label stands for, or may come to, can fare differently.
	result.Unsettled = result.Unsettled || q.label != "" && !result.Allowed && slices.ContainsFunc(result.Connections, func(one Connection) bool { return one.Allowed })
	c.WarnOfNodes(result.Connections)
	if !to.isSample {
		c.warnOfNames(result.Connections)
	}
	return result, nil
}

// connections judges one source against each target. It skips a target to which no way of the kind that was asked about leads.
func (c *Scene) connections(source Party, targets []target, toService bool) (all []Connection, err error) {
	if err := source.unjudged(); err != nil {
		return nil, err
	}
	if toService {
		if denied, err := c.lookUp(source); err != nil {
			return nil, err
		} else if denied != nil {
			all = append(all, *denied)
		}
	}
	for _, t := range targets {
		if err := t.unjudged(); err != nil {
			return nil, err
		}
		found, err := c.site.Between(source.end, t.end, t.port, t.protocol)
		if err != nil {
			return nil, err
		}
		if found = slices.DeleteFunc(found, func(w ways.Way) bool { return !t.takes(w, t.Party) }); len(found) == 0 {
			continue
		}
		answer := ways.Sum(found)
		if toService && len(source.Labels) > 0 && slices.Equal(source.Labels, t.Labels) && answer != ways.Allowed {
			return nil, fmt.Errorf("no one answer: the policies keep one allocation of %s from another, but a call by name that is balanced to the caller itself always passes", source.Name)
		}
		all = append(all, Connection{source, t.Party, t.String(), answer == ways.Allowed, answer == ways.Unsettled, found[0].Verdict, found})
	}
	return all, nil
}

// WarnOfNodes warns of the nodes on these connections' ways where packets may disagree with the answer.
func (c *Scene) WarnOfNodes(all []Connection) {
	if c.stores == nil && c.IdleHostRules && slices.ContainsFunc(all, func(one Connection) bool { return one.From.end.Node != nil || one.To.end.Node != nil }) {
		c.Warn("the nodeSelector rules do nothing without --enable-host-firewall: give it here if the agents have it")
	}
	var older []string
	for _, node := range c.Fleet.Reports {
		onIt := func(w ways.Way) bool { return w.FromNode == node.Name || w.ToNode == node.Name }
		if !slices.ContainsFunc(all, func(one Connection) bool { return slices.ContainsFunc(one.Ways, onIt) }) {
			continue
		}
		if node.Network == nil {
			older = append(older, node.Name)
		}
		for _, fault := range node.Faults {
			c.Warn(fmt.Sprintf("on %s, %s: %s", node.Name, fault.Subject, fault.Cause))
		}
	}
	if len(older) > 0 {
		c.Warn("the answer takes the agent's defaults, and no mapped port, for " + overview.Some(older) + ", whose operator is older or has just started")
	}
}

// warnOfNames says where an address that is denied may be opened by the look-up of a name.
func (c *Scene) warnOfNames(all []Connection) {
	for _, one := range all {
		if one.To.end.Address.IsValid() && !one.Egress.Allowed && one.Egress.Default() && c.site.MayOpenByName(one.From.end) {
			c.Warn("a toFQDNs rule may still allow this address, once the source has looked its name up: ask about the name")
			return
		}
	}
}
