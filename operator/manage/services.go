package manage

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/service"
)

type serviceListing struct {
	Services []service.Service `json:"services"`
	Problems []service.Problem `json:"problems"`
}

// ServiceCommand is `netreap service`.
func ServiceCommand() *cobra.Command {
	list := &cobra.Command{
		Use:   "list [NAME]",
		Short: "List the services, with their addresses and instances",
		Long: "List each service with its address and ports, and each instance with its health and why.\n" +
			"NAME is a service's name in Nomad, or its full name in DNS. The status is 1 if there is no such\n" +
			"service, or if something keeps calls by name from working, such as a name that DNS cannot hold.",
		Example: "  netreap service list\n  netreap service list web --namespace shop",
		Args:    cli.Args(cobra.MaximumNArgs(1)),
	}
	namespace := list.Flags().String("namespace", "", "only the services of that Nomad namespace")
	c, output := kvstoreFlags(list), cli.OutputFlag(list)
	list.RunE = c.run(func(cmd *cobra.Command, args []string) error {
		agents, err := c.Agents(cmd.Context())
		if err != nil {
			return err
		}
		state, err := service.Read(cmd.Context(), agents, service.Keys(agents.Cluster))
		if err != nil {
			return err
		}
		wanted := service.Name{Namespace: *namespace, Service: strings.ToLower(strings.Join(args, ""))}
		if full, ok := service.ParseName(wanted.Service); ok {
			wanted = full
		}
		listing := serviceListing{Problems: state.Problems(), Services: slices.DeleteFunc(state.Services(), func(s service.Service) bool {
			return wanted.Namespace != "" && s.Namespace != wanted.Namespace || wanted.Service != "" && s.Service != wanted.Service
		})}
		if err := cli.Show(cmd, output, listing, listing.text(len(state.Running) > 0)); err != nil {
			return err
		}
		if len(args) > 0 && len(listing.Services) == 0 {
			return fmt.Errorf("there is no service %q", args[0])
		} else if len(listing.Problems) > 0 {
			return cli.ErrReported
		}
		return nil
	})
	cmd := &cobra.Command{Use: "service", Short: "Inspect the services that workloads can call by name"}
	cmd.AddCommand(list)
	return cmd
}

func (l serviceListing) text(anyOperator bool) string {
	var text strings.Builder
	for _, s := range l.Services {
		address, ports := "no address yet", "no port, so the name leads to the instances themselves"
		if slices.ContainsFunc(s.Instances, func(i service.Instance) bool { return i.Health == service.Unusable }) {
			ports = "no port"
		}
		if s.Address.IsValid() {
			address = s.Address.String()
		}
		if numbers := strings.Trim(fmt.Sprint(s.Ports), "[]"); len(s.Ports) == 1 {
			ports = "port " + numbers
		} else if len(s.Ports) > 1 {
			ports = "ports " + numbers + ", each for some of the instances (one netreap_port in their meta gives them one)"
		}
		fmt.Fprintf(&text, "%s  %s  %s  %d of %d healthy\n", s.Name, address, ports, len(s.Healthy()), len(s.Instances))
		var rows cli.Table
		for _, i := range s.Instances {
			target := ""
			if i.Address.IsValid() && i.Port != 0 {
				target = i.Target().String()
			} else if i.Address.IsValid() {
				target = i.Address.String()
			}
			rows.Add(fmt.Sprintf("%.8s", i.Allocation), i.Job+"/"+i.Group, i.Node, target, string(i.Health), i.Why)
		}
		for row := range strings.Lines(rows.String()) {
			text.WriteString("  " + row)
		}
	}
	if len(l.Services) == 0 && anyOperator {
		text.WriteString("No services.\n")
	} else if !anyOperator {
		text.WriteString("No operator runs with --services.\n")
	}
	for _, p := range l.Problems {
		fmt.Fprintf(&text, "\n[%s] %s: %s\n  Fix: %s\n", cli.Text(string(p.Kind)), cli.Text(p.Subject), cli.Text(p.Cause), cli.Text(p.Remedy))
	}
	return text.String()
}
