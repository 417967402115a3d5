package setup

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"

	shipped "github.com/netreap/netreap/nomad"
	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/host"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/server/enrol"
)

const (
	agentUnit, renewUnit = "cilium-agent.service", "netreap-renew.service"
	agentEnv             = string(enrol.ClientDir) + "/agent.env"
	rawExecFile          = "/etc/nomad.d/netreap.hcl"
	rawExec              = "# netreap's operator runs under raw_exec.\nplugin \"raw_exec\" {\n  config {\n    enabled = true\n  }\n}\n"
	sysctls              = "# With rp_filter, the kernel would drop packets that Cilium has rewritten.\n" +
		"net.ipv4.conf.lxc*.rp_filter = 0\nnet.ipv4.conf.cilium_*.rp_filter = 0\nnet.ipv4.conf.all.rp_filter = 0\n"
)

func (j *joining) setUpClient(answer enrol.Answer) error {
	ctx, cluster := j.cmd.Context(), answer.Cluster
	j.Findings = append(j.Findings, host.Check(ctx, cluster.IPv4Pool, cluster.IPv6Pool, cluster.ServiceCIDR)...)
	client, known := j.askNomad()
	for _, f := range j.Findings {
		say(j.cmd, "[%s] %s\n  Fix: %s", f.Check, f.Problem, f.Fix)
	}
	var unfit error
	if len(j.Findings) > 0 && !j.skipChecks {
		if unfit = errors.New("this host is not ready, so nothing was changed: mend the above, or give --skip-checks"); !j.DryRun {
			return unfit
		}
	}
	env := shipped.AgentEnv
	ipv6Pool, _ := cluster.IPv6Pool.MarshalText() // It never fails, and is empty for none.
	for name, value := range map[string]string{"CLUSTER_NAME": cluster.Name, "IPV4_POOL": cluster.IPv4Pool.String(), "IPV6_POOL": string(ipv6Pool)} {
		env = regexp.MustCompile(`(?m)^`+name+`=.*`).ReplaceAllLiteralString(env, name+"="+value)
	}
	conflist := filepath.Join(cmp.Or(client.CNIConfigDir, "/opt/cni/config"), "cilium.conflist")
	files := append(j.ownFiles(answer),
		host.File{Path: agentEnv, Text: env}, host.File{Path: host.UnitDir + agentUnit, Text: shipped.AgentUnit},
		host.File{Path: host.UnitDir + renewUnit, Text: shipped.RenewUnit}, host.File{Path: conflist, Text: shipped.Conflist},
		host.File{Path: "/etc/sysctl.d/99-zzz-cilium.conf", Text: sysctls})
	switch {
	case client.RawExec && !j.machine.Written().Ever(rawExecFile):
	case j.allowRawExec || exists(rawExecFile) || known && j.ask("The operator runs under Nomad's raw_exec driver, with which any job can be root on this host. Turn it on?"):
		files = append(files, host.File{Path: rawExecFile, Text: rawExec})
	default:
		j.Left = append(j.Left, "see that Nomad's raw_exec driver is on, as --allow-raw-exec does; or run the job with -var image=… and Docker's volumes")
	}
	hadAgent := exists(agent.SocketPath())
	if err := j.write(files); err != nil {
		return err
	} else if j.DryRun {
		say(j.cmd, "It would then start %s and %s.", renewUnit, agentUnit)
		j.sayWhatIsLeft()
		return unfit
	}
	if err := j.startAgent(); err != nil {
		return err
	}
	if j.changed(conflist, rawExecFile) || known && !client.OffersCilium {
		if j.restarts || j.ask("Nomad finds the network only when it starts. Its allocations keep running. Restart it now?") {
			say(j.cmd, "Restarting Nomad.")
			if unfit = host.Systemctl(ctx, "restart", "nomad"); unfit == nil {
				j.awaitNomad()
			} else {
				j.Left = append(j.Left, "restart Nomad")
			}
		} else {
			j.Left = append(j.Left, "systemctl restart nomad")
		}
	}
	if hadAgent && (!j.again || j.changed(j.machine.EtcdConfig(), j.machine.Settings())) {
		j.Left = append(j.Left, "nomad job restart netreap: until then the operator here keeps its old certificate, servers and settings, and may take no new policy")
	}
	j.Left = append(j.Left, "once for the cluster, if you have not yet: nomad job run /usr/share/netreap/nomad/netreap.nomad.hcl")
	err := errors.Join(unfit, j.doctor())
	j.sayWhatIsLeft()
	return err
}

func (j *joining) changed(paths ...string) bool {
	return slices.ContainsFunc(j.Files, func(f changedFile) bool {
		return slices.Contains(paths, f.Path) && (f.Change == host.Created || f.Change == host.Updated)
	})
}

func localNomad(ctx context.Context) (nomad.ClientSetup, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	client, err := nomad.NewClient("")
	if err != nil {
		return nomad.ClientSetup{}, err
	}
	return client.LocalSetup(ctx)
}

// askNomad goes on without an answer, since Nomad may be yet to start, or want a token.
func (j *joining) askNomad() (client nomad.ClientSetup, known bool) {
	client, err := localNomad(j.cmd.Context())
	if err != nil {
		say(j.cmd, "Nomad's config is not checked, and is taken to have the default CNI folders: %s", err.Error())
		return nomad.ClientSetup{}, false
	}
	if !slices.Contains(filepath.SplitList(client.CNIPath), host.PluginDir) {
		j.Findings = append(j.Findings, host.Finding{Check: "nomad", Problem: "its cni_path is " + client.CNIPath, Fix: "add " + host.PluginDir + " to it, after a colon"})
	}
	return client, true
}

// awaitNomad waits a moment for the restarted Nomad to find the network, so that doctor does not report it missing.
func (j *joining) awaitNomad() {
	ctx, cancel := context.WithTimeout(j.cmd.Context(), 30*time.Second)
	defer cancel()
	for pause.For(ctx, time.Second/2) {
		if client, err := localNomad(ctx); client.OffersCilium || nomad.IsDenied(err) {
			return
		}
	}
}

// ask puts a yes-or-no question. With no terminal, or in a dry run, the answer is no.
func (j *joining) ask(question string) bool {
	in, isFile := j.cmd.InOrStdin().(*os.File)
	if j.DryRun || !isFile || !term.IsTerminal(int(in.Fd())) {
		return false
	}
	j.cmd.PrintErr(question + " [y/N] ")
	answer, _ := bufio.NewReader(in).ReadString('\n') // No answer is no.
	return strings.HasPrefix(strings.ToLower(answer), "y")
}

// startAgent starts the units, and waits for the agent. An agent that already runs is restarted
// only if it has a new key or changed files. Traffic goes on meanwhile.
func (j *joining) startAgent() error {
	ctx, cancel := context.WithTimeout(j.cmd.Context(), 2*startTimeout)
	defer cancel()
	say(j.cmd, "Starting the agent.")
	err := host.Enable(ctx, renewUnit, j.changed(host.UnitDir+renewUnit))
	if err == nil {
		err = host.Enable(ctx, agentUnit, !j.again || j.changed(agentEnv, host.UnitDir+agentUnit, j.machine.EtcdConfig()))
	}
	ctx, cancel = context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for client := agent.NewClient(agent.SocketPath()); err == nil; {
		if _, err = client.Settings(ctx); err == nil {
			return nil
		} else if pause.For(ctx, time.Second/2) {
			err = nil
		}
	}
	return fmt.Errorf("the agent has not started: see `journalctl -u cilium-agent`, and run this command again: %w", err)
}

// doctor runs `netreap doctor`. Its findings do not fail the join, since there are always some until the job runs.
func (j *joining) doctor() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	say(j.cmd, "\n$ netreap doctor")
	doctor := exec.CommandContext(j.cmd.Context(), self, "doctor")
	doctor.Stdout, doctor.Stderr = progress(j.cmd), j.cmd.ErrOrStderr()
	if err = doctor.Run(); doctor.ProcessState.ExitCode() == 1 {
		return nil
	}
	return err
}

func (j *joining) sayWhatIsLeft() {
	if len(j.Left) > 0 {
		say(j.cmd, "\nLeft to do:")
	}
	for _, step := range j.Left {
		say(j.cmd, "  %s", step)
	}
}
