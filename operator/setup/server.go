package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/prometheus/common/model"
	"github.com/spf13/cobra"

	shipped "github.com/netreap/netreap/nomad"
	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/host"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/logs"
	"github.com/netreap/netreap/pkg/server"
	"github.com/netreap/netreap/pkg/server/enrol"
)

const (
	serverUnit, leaderUnit = "netreap-server.service", "netreap-leader.service"
	disableServer          = "systemctl disable --now netreap-server; systemctl disable --now netreap-leader"
	startTimeout           = 5 * time.Minute
	day                    = 24 * time.Hour
	// anyOutsideAddress is given to ownAddress to find the source address of the default route.
	anyOutsideAddress = "192.0.2.1"
)

// identityFlags adds --name and --address, and returns their reader. Without the flags, an existing server keeps
// its name and address, and a new one takes the host's name and the address from which it would reach peer.
func identityFlags(cmd *cobra.Command, dir *server.Dir) func(peer string) (server.Config, error) {
	name := cmd.Flags().String("name", "", "this server's name (default: the host's)")
	address := cmd.Flags().String("address", "", "the IP address or DNS name by which the other machines reach this one (default: the one that it routes from)")
	return func(peer string) (server.Config, error) {
		c, err := dir.Config()
		if errors.Is(err, server.ErrNoServer) {
			c.Name, err = os.Hostname()
		}
		if c.Name, c.Address = cmp.Or(*name, c.Name), cmp.Or(*address, c.Address); c.Address == "" && err == nil {
			c.Address, err = ownAddress(peer)
		}
		return c, err
	}
}

func clusterFlags(cmd *cobra.Command) func() (enrol.Cluster, error) {
	c, flags := enrol.Cluster{Lifetime: model.Duration(30 * day), BackupInterval: model.Duration(time.Hour)}, cmd.Flags()
	flags.StringVar(&c.Name, "cluster-name", string(keys.DefaultCluster), "Cilium's cluster name")
	flags.TextVar(&c.IPv4Pool, "ipv4-pool", netip.MustParsePrefix("10.128.0.0/12"), "the `range` of which each client claims a /24")
	flags.TextVar(&c.IPv6Pool, "ipv6-pool", netip.Prefix{}, "for dual stack, the `range` of which each client claims a /96")
	flags.TextVar(&c.ServiceCIDR, "service-cidr", netip.MustParsePrefix("10.127.0.0/16"), "the `range` of the services' addresses")
	flags.BoolVar(&c.Lead, "lead", false, "the servers do the leader's work, with the NOMAD_* variables of this command, and clients get no right to it")
	flags.Var(&c.Lifetime, "certificate-lifetime", "how long a certificate lasts. It is renewed half way")
	flags.Var(&c.BackupInterval, "backup-interval", "how often each server makes a backup; 0 for never")
	flags.UintVar(&c.BackupsKept, "backups-kept", 24, "how many of those it keeps")
	return func() (enrol.Cluster, error) {
		switch v4, v6 := c.IPv4Pool, c.IPv6Pool; {
		case !regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,30}[a-z0-9])?$`).MatchString(c.Name):
			return c, cli.Usagef("--cluster-name %q: use up to 32 lower-case letters, digits and dashes", c.Name)
		case !v4.Addr().Is4() || v4.Bits() > 24 || v4 != v4.Masked():
			return c, cli.Usagef("--ipv4-pool %s: give an IPv4 network of /24 or larger", v4)
		case v6.IsValid() && (!v6.Addr().Is6() || v6.Bits() > 96 || v6 != v6.Masked()):
			return c, cli.Usagef("--ipv6-pool %s: give an IPv6 network of /96 or larger", v6)
		case !c.ServiceCIDR.Addr().Is4() || c.ServiceCIDR.Overlaps(v4) || c.ServiceCIDR != c.ServiceCIDR.Masked():
			return c, cli.Usagef("--service-cidr %s: give an IPv4 network outside --ipv4-pool", c.ServiceCIDR)
		case time.Duration(c.Lifetime) < time.Minute:
			return c, cli.Usagef("--certificate-lifetime %s: give 1m or more", &c.Lifetime)
		}
		return c, nil
	}
}

func initCommand(dir *server.Dir) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Start a cluster's first server, and print the commands that join it",
		Long:  "Start a cluster's first server under systemd, and print the commands that join it.\nOn a machine that is a server already it changes no setting, and prints new tokens.",
		Args:  cli.Args(cobra.NoArgs),
	}
	readIdentity, readCluster, output := identityFlags(cmd, dir), clusterFlags(cmd), cli.OutputFlag(cmd)
	snapshot := cmd.Flags().String("snapshot", "", "start from the keys in this `file`, which 'etcdctl snapshot save' has made of your own etcd")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := dir.Config()
		if errors.Is(err, server.ErrNoServer) {
			if c, err = readIdentity(anyOutsideAddress); err == nil {
				c.Cluster, err = readCluster()
			}
			if err == nil {
				err = dir.Init(c, *snapshot)
			}
		} else if err == nil {
			say(cmd, "This machine is a server already, and its settings stay as they are in %s.", dir.Path("server.json"))
		}
		if err != nil {
			return err
		}
		if started, err := start(cmd, *dir, c); err != nil || !started {
			return err
		}
		return withAdmin(cmd, *dir, func(admin *server.Admin) error {
			servers, _, errServers := admin.CreateToken(cmd.Context(), enrol.Server, day, 2)
			clients, _, errClients := admin.CreateToken(cmd.Context(), enrol.Client, day, 0)
			if err := errors.Join(errServers, errClients); err != nil {
				return err
			}
			text := fmt.Sprintf("\nOn two more servers, or on none for a small site:\n  %s\n\nOn each Nomad client:\n  %s\n\nThese tokens last for a day. `netreap server token create` makes others.\n",
				joinLine(c, servers), joinLine(c, clients))
			return cli.Show(cmd, output, map[string]string{"address": c.Address, "serverToken": servers.Reveal(), "clientToken": clients.Reveal()}, text)
		})
	}
	return cmd
}

func joinLine(c server.Config, t enrol.Token) string {
	if t.Role == enrol.Server {
		return "netreap server join " + c.Address + " " + t.Reveal()
	}
	return "netreap join " + c.Address + " " + t.Reveal()
}

func serverJoinCommand(dir *server.Dir) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "join ADDRESS [TOKEN]",
		Short: "Make this machine a further server",
		Long:  "Make this machine a further server. It joins as a learner, and votes once it has caught up.\nThe data of a server that has been removed is set aside.",
		Args:  addressAndToken,
	}
	readIdentity, readToken := identityFlags(cmd, dir), tokenFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		token, err := readToken(args)
		if err != nil {
			return err
		}
		c, err := readIdentity(args[0])
		if err == nil && dir.IsMember(cmd.Context(), args[0]) {
			c, err = dir.Config()
		} else if err == nil {
			c, err = dir.Join(cmd.Context(), c, args[0], token, stopper(cmd, *dir))
		}
		if err == nil {
			_, err = start(cmd, *dir, c)
		}
		return err
	}
	return cmd
}

func stopper(cmd *cobra.Command, dir server.Dir) func() error {
	return func() error {
		if dir != server.DefaultDir || !exists(host.UnitDir+serverUnit) {
			return nil
		}
		return host.Systemctl(cmd.Context(), "stop", serverUnit)
	}
}

// start installs and starts the server's units, and waits until it is ready.
// The units use only server.DefaultDir, so for another folder it starts nothing and returns false.
func start(cmd *cobra.Command, dir server.Dir, c server.Config) (started bool, err error) {
	var files []host.File
	units := []string{serverUnit}
	if c.Cluster.Lead {
		files, units = leaderFiles(dir, c), append(units, leaderUnit)
		files = append(files, host.File{Path: host.UnitDir + leaderUnit, Text: shipped.LeaderUnit})
	}
	for _, f := range append(files, host.File{Path: host.UnitDir + serverUnit, Text: shipped.ServerUnit}) {
		if dir != server.DefaultDir && strings.HasPrefix(f.Path, host.UnitDir) {
			continue
		}
		if change, err := dir.Written().Write(f); err != nil {
			return false, err
		} else if change == host.Kept {
			say(cmd, "Kept your %s.", f.Path)
		}
	}
	if dir != server.DefaultDir {
		say(cmd, "Now run `netreap server run --dir %s`.", string(dir))
		return false, nil
	}
	for _, unit := range units {
		// A running leader is restarted, since all the servers that it knows may be gone.
		if err := host.Enable(cmd.Context(), unit, unit == leaderUnit); err != nil {
			return false, err
		}
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), startTimeout)
	defer cancel()
	if err := dir.AwaitReady(ctx); err != nil {
		return false, fmt.Errorf("the server has not become ready: see `journalctl -u netreap-server`, and open the TCP ports 2379, 2380 and 2382: %w", err)
	}
	say(cmd, "The server %s runs at %s.", c.Name, c.Address)
	return true, nil
}

// leaderFiles are the leader's config and, unless it exists, a file with the NOMAD_* variables of this command.
func leaderFiles(dir server.Dir, c server.Config) []host.File {
	files := []host.File{{Path: dir.Path("leader.yaml"), Text: c.Cluster.Settings(dir.LeaderEtcdConfig()) +
		"role: cluster\n# A client's operator may have the usual ports.\napi-address: 127.0.0.1:9235\nmetrics-address: 127.0.0.1:9236\n"}}
	if exists(dir.Path("leader.env")) {
		return files
	}
	env := "# How the leader reaches Nomad. Its token needs the policy in nomad/acl/nomad.hcl.\n"
	for _, name := range strings.Fields("ADDR REGION TOKEN CACERT CAPATH CLIENT_CERT CLIENT_KEY TLS_SERVER_NAME") {
		if value := os.Getenv("NOMAD_" + name); value != "" {
			env += fmt.Sprintf("NOMAD_%s=%q\n", name, value)
		}
	}
	return append(files, host.File{Path: dir.Path("leader.env"), Text: env, Mode: 0o600})
}

func runCommand(dir *server.Dir) *cobra.Command {
	cmd := &cobra.Command{Use: "run", Short: "Run the server in the foreground, as its unit does", Args: cli.Args(cobra.NoArgs)}
	format := cmd.Flags().String("log-format", "text", "text or json. etcd's own warnings are always JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		log, err := logs.New(cmd.ErrOrStderr(), *format, false)
		if err != nil {
			return cli.Usagef("--log-format: %w", err)
		}
		return dir.Run(cmd.Context(), log)
	}
	return cmd
}

func restoreCommand(dir *server.Dir) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore BACKUP | --from-own-data",
		Short: "Bring back a cluster that has lost its quorum, or every server",
		Long: "Make this machine the cluster's only server, from a backup or from its own data. Stop all other\n" +
			"servers first, and join them again afterwards. Give it the address of one of the old servers, and\n" +
			"the clients go on by themselves. Its present data is set aside, and all tokens end.",
		Args: cli.Args(cobra.MaximumNArgs(1)),
	}
	readIdentity := identityFlags(cmd, dir)
	own := cmd.Flags().Bool("from-own-data", false, "use what this server has, which is newer than any backup")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *own == (len(args) > 0) {
			return cli.Usagef("give either a backup or --from-own-data")
		}
		c, err := readIdentity(anyOutsideAddress)
		if err == nil {
			err = refuseIfSound(cmd, *dir, c)
		}
		if err == nil {
			c, err = dir.Restore(c, append(args, "")[0], stopper(cmd, *dir))
		}
		if err == nil {
			_, err = start(cmd, *dir, c)
		}
		if err == nil {
			say(cmd, "It is the only server. To add others: netreap server token create server")
			say(cmd, "An old server that starts again would be a second cluster. Until it has joined this one, run there: %s", disableServer)
		}
		return err
	}
	return cmd
}

// refuseIfSound fails if another server still has a quorum, since a restore would make a second cluster beside that one.
func refuseIfSound(cmd *cobra.Command, dir server.Dir, c server.Config) error {
	admin, err := dir.Admin(cmd.Context())
	if err != nil {
		return nil
	}
	defer admin.Close()
	status, _ := admin.Status(cmd.Context()) // If none answers, none runs.
	for _, m := range status.Members {
		if m.Address != c.Address && (m.State == "leader" || m.State == "follower") {
			return fmt.Errorf("the server %s still has a quorum, and clients would see two clusters: stop it first, or remove this server and join it again", m.Name)
		}
	}
	return nil
}
