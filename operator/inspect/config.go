package inspect

import (
	"context"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	agentcell "github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/cells/doctor"
	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/operator/settings"
	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/redact"
	"github.com/netreap/netreap/pkg/store/connect"
)

type setting struct {
	Name   string `json:"name"`
	Value  string `json:"value"`
	Origin string `json:"origin"`
}

func configCommand(operator *pflag.FlagSet, build func() (*doctor.Doctor, error)) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "config",
		Short: "Show each setting's value, and where it comes from",
		Long: "Show the settings that the operator would have with these flags, this environment,\n" +
			"the config file and the local agent, in that order of precedence. Secrets are hidden.\n" +
			"The status is 2 if the operator would refuse to start with them.",
		Example: "  netreap config --config /etc/netreap.yaml",
		Args:    cobra.NoArgs,
	}
	cmd.Flags().AddFlagSet(operator)
	output := cli.OutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		local, err := askAgent(cmd.Context(), operator)
		if err != nil {
			warn(cmd, "the agent's settings are left out: "+err.Error())
		}
		err = show(cmd, output, append(effective(operator, whenUnset(operator, local)), environment()...), true, func(p *page, all []setting) {
			var rows [][]string
			for _, s := range all {
				rows = append(rows, []string{s.Name, s.Value, s.Origin})
			}
			p.table("SETTING,VALUE,FROM", rows)
		})
		if err == nil {
			_, err = build()
		}
		return err
	}
	return cmd
}

// askAgent returns the zero Settings if the operator would ask no agent, or none answers.
func askAgent(ctx context.Context, flags *pflag.FlagSet) (agent.Settings, error) {
	if flags.Lookup("role").Value.String() == "cluster" {
		return agent.Settings{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	local, err := agent.NewClient(agent.SocketPath()).Settings(ctx)
	if err != nil {
		return agent.Settings{}, err
	}
	return local, nil
}

// whenUnset returns, by flag name, what the operator would use if that flag gives nothing.
func whenUnset(flags *pflag.FlagSet, local agent.Settings) map[string]setting {
	// The flags exist, with these types. A wrong value is reported after the settings are shown.
	value := func(name string) string { return flags.Lookup(name).Value.String() }
	clusterID, _ := flags.GetUint32("cluster-id")
	labels, _ := flags.GetStringSlice("labels")
	overrides, _ := agentcell.Config{
		KVStore: value("kvstore"), KVStoreOpts: value("kvstore-opts"), ClusterName: value("cluster-name"), ClusterID: clusterID,
		Labels: labels, LabelPrefixFile: value("label-prefix-file"), PolicyDir: value("policy-dir"),
	}.Overrides()
	agents, result := byFlag(local), map[string]setting{}
	for name, inForce := range byFlag(overrides.Over(local)) {
		switch {
		case inForce == "":
		case local.Version != "" && inForce == agents[name]:
			result[name] = setting{name, inForce, "the agent"}
		default:
			result[name] = setting{name, inForce, "default"}
		}
	}
	return result
}

func byFlag(s agent.Settings) map[string]string {
	return map[string]string{
		"kvstore": s.KVStore.Kind, "kvstore-opts": safeOptions(s.KVStore.Options), "cluster-name": s.ClusterName, "cluster-id": fmt.Sprint(s.ClusterID),
		"labels": strings.Join(s.Labels, ","), "label-prefix-file": s.LabelPrefixFile, "policy-dir": s.PolicyDir,
	}
}

// effective lists each flag's value and origin, with secrets hidden. A flag that is empty or 0 shows what it inherits.
func effective(flags *pflag.FlagSet, inherited map[string]setting) (all []setting) {
	flags.VisitAll(func(flag *pflag.Flag) {
		s := setting{flag.Name, flag.Value.String(), settings.Origin(flag)}
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			s.Value = strings.Join(list.GetSlice(), ",")
		}
		switch {
		case strings.HasPrefix(flag.Usage, "ignored") && !flag.Changed:
			return
		case strings.HasSuffix(s.Name, "-opts"):
			options, err := connect.ParseOptions(s.Value)
			if s.Value = safeOptions(options); err != nil {
				s.Value = redact.Hidden + " " + err.Error()
			}
		}
		if taken, ok := inherited[s.Name]; ok && (s.Value == "" || s.Value == "0") {
			s = taken
		}
		all = append(all, s)
	})
	return all
}

// environment lists the variables that the clients of Nomad, Consul and the agent read.
func environment() (all []setting) {
	const (
		plain = "CILIUM_SOCK NOMAD_ADDR NOMAD_REGION NOMAD_CACERT NOMAD_CAPATH NOMAD_CLIENT_CERT NOMAD_CLIENT_KEY NOMAD_TLS_SERVER_NAME NOMAD_SKIP_VERIFY " +
			"CONSUL_HTTP_ADDR CONSUL_HTTP_SSL CONSUL_HTTP_SSL_VERIFY CONSUL_HTTP_TOKEN_FILE CONSUL_CACERT CONSUL_CAPATH CONSUL_CLIENT_CERT CONSUL_CLIENT_KEY " +
			"CONSUL_TLS_SERVER_NAME CONSUL_NAMESPACE CONSUL_PARTITION "
		secret = "NOMAD_TOKEN NOMAD_HTTP_AUTH CONSUL_HTTP_TOKEN CONSUL_HTTP_AUTH"
	)
	for name := range strings.FieldsSeq(plain + secret) {
		value := os.Getenv(name)
		if value == "" {
			continue
		}
		// A key's own text is sometimes put where its path belongs.
		if slices.Contains(strings.Fields(secret), name) || strings.Contains(value, "PRIVATE KEY") {
			value = redact.Hidden
		}
		all = append(all, setting{name, redact.Address(value), "environment"})
	}
	return all
}

// safeOptions hides the value of every option that is not known to be harmless.
func safeOptions(options map[string]string) string {
	harmless := regexp.MustCompile(`^(etcd\.(address|config|qps|bootstrapQps|maxInflight|limit|keepalive\w+)|consul\.(address|tlsconfig))$`)
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(options)) {
		value := redact.Hidden
		if harmless.MatchString(name) {
			value = redact.Address(options[name])
		}
		pairs = append(pairs, name+"="+value)
	}
	return strings.Join(pairs, ",")
}
