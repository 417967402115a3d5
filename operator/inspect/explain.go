package inspect

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/explain/ways"
	"github.com/netreap/netreap/pkg/overview"
)

type explanation struct {
	// Allowed says that every connection is.
	Allowed bool `json:"allowed"`
	// Unsettled says that some connection is.
	Unsettled   bool         `json:"unsettled,omitempty"`
	Port        string       `json:"port"`
	Connections []connection `json:"connections"`
}

type connection struct {
	From party `json:"from"`
	To   party `json:"to"`
	// Port is set where it is not the one that was asked about: an instance's, a resolver's, or a label's.
	Port    string `json:"port,omitempty"`
	Allowed bool   `json:"allowed"`
	// Unsettled says that its ways disagree, or that one has no verdict.
	Unsettled bool `json:"unsettled,omitempty"`
	// Verdict is that of the first of Ways.
	explain.Verdict
	Ways []ways.Way `json:"ways"`
}

func explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain --from NS/JOB[/GROUP] --to NS/JOB[/GROUP] --port PORT[/PROTOCOL]",
		Short: "Say whether one workload may reach another, and by which rule",
		Long: "Say whether a connection is allowed, on egress and on ingress, and by which policy and rule.\n" +
			"The status is 0 if it is allowed, 1 if it is denied, and 2 if there is no answer. A job\n" +
			"with several groups or identities is allowed only if each of them is.\n\n" +
			"A port that the job maps has more than one way in. The answer is \"allowed\" if the direct way\n" +
			"and those that a service advertises are, and \"denied\" if all are. Otherwise choose with --via.\n\n" +
			"--to also takes a service, by its full name or by a plain one in the source's namespace. Each\n" +
			"instance is then judged, and so is the look-up. --port may be left out if the service has just one.\n\n" +
			"Any other --to with a dot is a DNS name outside the cluster, which the source is taken to look up.\n\n" + sceneHelp,
		Example: `  netreap explain --from shop/web --to shop/db --port 5432/tcp
  netreap explain --from shop/web --to ledger.pay.service.nomad
  netreap explain --from shop/web/front --to api.example.com --port 443
  netreap explain --from node:client-1 --to shop/web --port http --via mapped
  netreap explain --from 192.0.2.7 --to node:client-1 --port icmp
  netreap explain -f policies/ --job web.nomad.hcl --from shop/web --to-labels nomad:tier=db --port 5432`,
		Args: cobra.NoArgs,
	}
	from, to := sideFlags(cmd, "from", "source"), sideFlags(cmd, "to", "destination")
	port := cmd.Flags().String("port", "", "the destination's port or its label, with /tcp (the default), /udp or /sctp; or icmp, icmpv6, or TYPE/icmp")
	via := cmd.Flags().String("via", "", "judge only one kind of way: direct, to the destination's own address, or mapped, through a port of its node")
	scene, output := sceneFlags(cmd), cli.OutputFlag(cmd)
	decide := func(cmd *cobra.Command) (explanation, error) {
		to.takeService(from)
		q, err := parsePort(*port)
		if *port == "" && to.service != nil {
			q, err = question{protocol: "tcp"}, nil
		} else if err != nil {
			err = fmt.Errorf("--port %w", err)
		}
		if err := errors.Join(err, from.check(), to.check()); err != nil {
			return explanation{}, err
		}
		if q.via = ways.Via(*via); q.via != "" && q.via != ways.Direct && q.via != ways.Mapped {
			return explanation{}, fmt.Errorf("--via %q: give direct or mapped", *via)
		}
		c, err := scene.read(cmd, to.service != nil)
		if err != nil {
			return explanation{}, err
		}
		return c.explain(cmd, from, to, q)
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		defer scene.survey.Close()
		result, err := decide(cmd)
		if err != nil {
			// A script that expects "denied" must not take a failure for that.
			return cli.Usagef("%w", err)
		}
		if err = show(cmd, output, result, result.Allowed, writeExplanation); result.Unsettled && errors.Is(err, cli.ErrReported) {
			return cli.Usagef("there is no one answer: see the reasons above. Where ways disagree, --via chooses one kind")
		}
		return err
	}
	return cmd
}

func (c *cast) explain(cmd *cobra.Command, from, to *side, q question) (explanation, error) {
	sources, errFrom := c.find(cmd, from)
	destinations, errTo := c.targets(cmd, to, &q)
	result := explanation{Allowed: true, Port: q.String()}
	if err := errors.Join(errFrom, errTo); err != nil {
		return result, err
	}
	for _, source := range sources {
		found, err := c.connections(cmd, source, destinations, to.service != nil)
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
	result.Unsettled = result.Unsettled || q.label != "" && !result.Allowed && slices.ContainsFunc(result.Connections, func(one connection) bool { return one.Allowed })
	c.warnOfNodes(cmd, result.Connections)
	c.warnOfNames(cmd, result.Connections)
	return result, nil
}

// connections judges one source against each target to which a way of the kind in question leads.
func (c *cast) connections(cmd *cobra.Command, source party, targets []target, toService bool) (all []connection, err error) {
	if err := source.unjudged(); err != nil {
		return nil, err
	}
	if toService {
		if denied, err := c.lookUp(cmd, source); err != nil {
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
		if found = slices.DeleteFunc(found, func(w ways.Way) bool { return !t.takes(w, t.party) }); len(found) == 0 {
			continue
		}
		answer := ways.Sum(found)
		if toService && len(source.Labels) > 0 && slices.Equal(source.Labels, t.Labels) && answer != ways.Allowed {
			return nil, fmt.Errorf("no one answer: the policies keep one allocation of %s from another, but a call by name that is balanced to the caller itself always passes", source.Name)
		}
		all = append(all, connection{source, t.party, t.String(), answer == ways.Allowed, answer == ways.Unsettled, found[0].Verdict, found})
	}
	return all, nil
}

// warnOfNodes names the nodes on the ways whose packets may fare otherwise.
func (c *cast) warnOfNodes(cmd *cobra.Command, all []connection) {
	if c.stores == nil && c.idleHostRules && slices.ContainsFunc(all, func(one connection) bool { return one.From.end.Node != nil || one.To.end.Node != nil }) {
		warn(cmd, "the nodeSelector rules do nothing without --enable-host-firewall: give it here if the agents have it")
	}
	var older []string
	for _, node := range c.fleet.Reports {
		onIt := func(w ways.Way) bool { return w.FromNode == node.Name || w.ToNode == node.Name }
		if !slices.ContainsFunc(all, func(one connection) bool { return slices.ContainsFunc(one.Ways, onIt) }) {
			continue
		}
		if node.Network == nil {
			older = append(older, node.Name)
		}
		for _, fault := range node.Faults {
			warn(cmd, fmt.Sprintf("on %s, %s: %s", node.Name, fault.Subject, fault.Cause))
		}
	}
	if len(older) > 0 {
		warn(cmd, "the answer takes the agent's defaults, and no mapped port, for "+overview.Some(older)+", whose operator is older or has just started")
	}
}

// warnOfNames says where an address that is denied may be opened by the look-up of a name.
func (c *cast) warnOfNames(cmd *cobra.Command, all []connection) {
	for _, one := range all {
		if one.To.end.Address.IsValid() && !one.Egress.Allowed && one.Egress.Default() && c.site.MayOpenByName(one.From.end) {
			warn(cmd, "a toFQDNs rule may still allow this address, once the source has looked its name up: ask about the name")
			return
		}
	}
}
