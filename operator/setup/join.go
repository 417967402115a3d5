package setup

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"regexp"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/host"
	"github.com/netreap/netreap/pkg/server/enrol"
)

// joining is one run of `netreap join`.
type joining struct {
	cmd                                *cobra.Command
	address, name, dir                 string
	skipChecks, allowRawExec, restarts bool

	token   enrol.Token
	machine enrol.Machine
	// again says that the machine's certificate is good, so that no token is used.
	again bool
	joined
}

// joined is what `netreap join` prints as JSON.
type joined struct {
	Role     enrol.Role     `json:"role"`
	DryRun   bool           `json:"dryRun,omitempty"`
	Findings []host.Finding `json:"findings"`
	Files    []changedFile  `json:"files"`
	// Left is what the user has yet to do.
	Left []string `json:"left"`
}

type changedFile struct {
	Path   string      `json:"path"`
	Change host.Change `json:"change"`
}

func joinCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "join ADDRESS [TOKEN]",
		Short: "Set this Nomad client up for Cilium, or this user up as a policy author",
		Long: "With a client's token, check this host, write its certificate, the agent's settings and unit, the CNI\n" +
			"config and the sysctls, start the agent, and end with doctor. With an author's token, write a config\n" +
			"file with which `netreap policy` needs no flags.\n\n" +
			"It is safe to run again, and then needs no token. It keeps each file that you have edited.",
		Args: addressAndToken,
	}
	j, flags := &joining{cmd: cmd, joined: joined{Findings: []host.Finding{}, Files: []changedFile{}, Left: []string{}}}, cmd.Flags()
	flags.StringVar(&j.name, "name", "", "its name in 'netreap server status' (default: the host's, and for an author USER@HOST)")
	flags.StringVar(&j.dir, "dir", "", "write only the certificate, etcd.yaml and netreap.yaml, to this folder, and leave the host alone")
	flags.BoolVar(&j.DryRun, "dry-run", false, "check, and say what would change. It writes nothing, and uses no token up")
	flags.BoolVar(&j.skipChecks, "skip-checks", false, "go on although a check of the host fails")
	flags.BoolVar(&j.allowRawExec, "allow-raw-exec", false, "turn on Nomad's raw_exec driver, which runs the operator, and lets any job be root here")
	flags.BoolVar(&j.restarts, "restart-nomad", false, "restart the Nomad client if it needs that. Its allocations keep running")
	readToken, output := tokenFlag(cmd), cli.OutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		j.address = args[0]
		if j.token, err = readToken(args); err != nil && !errors.Is(err, errNoToken) {
			return err
		}
		answer, err := j.preview()
		if err != nil {
			return err
		}
		if j.Role == enrol.Client && j.dir == "" {
			err = j.setUpClient(answer)
		} else if err = j.write(j.ownFiles(answer)); err == nil && !j.DryRun && j.dir == "" {
			say(cmd, "`netreap policy` now needs no flags.")
		}
		if output.JSON() {
			err = errors.Join(err, cli.PrintJSON(cmd.OutOrStdout(), j.joined))
		}
		return err
	}
	return cmd
}

// preview chooses the machine's folder, role and name, and asks a server whether it would be admitted. The answer describes the cluster.
func (j *joining) preview() (answer enrol.Answer, err error) {
	if j.dir != "" {
		if j.dir, err = filepath.Abs(j.dir); err != nil {
			return answer, err
		}
	}
	j.Role = j.token.Role
	switch j.machine = enrol.Machine(j.dir); {
	case j.Role == enrol.Server:
		return answer, cli.Usagef("that token is for a server: use `netreap server join`")
	case j.dir != "":
	case j.Role == enrol.Client, j.Role == "" && enrol.ClientDir.Pin() != "":
		j.machine = enrol.ClientDir
	default:
		if j.machine, err = authorDir(); err != nil {
			return answer, err
		}
	}
	switch pin := j.machine.Pin(); {
	case pin == "" && j.Role == "":
		return answer, errNoToken
	case pin == "":
	case j.Role != "" && pin != j.token.Pin:
		return answer, fmt.Errorf("this machine has joined another cluster: move %s away first", j.machine)
	default:
		answer, err = j.machine.Ask(j.cmd.Context(), true, j.address)
		if _, refused := errors.AsType[enrol.Refusal](err); !refused || j.Role == "" {
			j.again, j.Role = true, j.machine.Role()
			return answer, err
		}
	}
	if j.name == "" {
		if j.name, err = os.Hostname(); err != nil {
			return answer, err
		}
		if current, err := user.Current(); err == nil && j.Role == enrol.Author {
			j.name = cmp.Or(regexp.MustCompile(`[A-Za-z0-9][\w.-]*$`).FindString(current.Username), "user") + "@" + j.name
		}
	}
	return j.machine.Join(j.cmd.Context(), j.address, j.token, j.name, true)
}

// ownFiles leaves the kvstore out of a client's settings, since the operator follows the agent's.
func (j *joining) ownFiles(answer enrol.Answer) []host.File {
	settings := answer.Cluster.Settings(j.machine.EtcdConfig())
	if j.Role == enrol.Client {
		if settings = answer.Cluster.Settings(""); answer.Cluster.Lead {
			settings += "role: node\n"
		}
	}
	return []host.File{j.machine.EtcdFile(answer.Servers), {Path: j.machine.Settings(), Text: settings}}
}

// write gets the certificate and writes the files. It plans them first, so that a file in the way costs no use of the token.
func (j *joining) write(files []host.File) error {
	written := j.machine.Written()
	for _, f := range files {
		change, err := written.Plan(f)
		if err != nil {
			return err
		} else if change == host.Kept && f.Path == j.machine.EtcdConfig() && !written.Ever(f.Path) {
			return fmt.Errorf("%s is your own, and leads to another etcd: move it away first, as docs/own-etcd.md says", f.Path)
		}
		j.Files = append(j.Files, changedFile{f.Path, change})
	}
	if j.DryRun {
		say(j.cmd, "The servers would let this %s in. These files would be:", string(j.Role))
	} else if err := j.certify(); err != nil {
		return err
	}
	for i, f := range files {
		if !j.DryRun {
			if _, err := written.Write(f); err != nil {
				return err
			}
		}
		if j.Files[i].Change == host.Kept {
			say(j.cmd, "  %-9s %s, which is your own and differs", string(host.Kept), f.Path)
		} else {
			say(j.cmd, "  %-9s %s", string(j.Files[i].Change), f.Path)
		}
	}
	return nil
}

func (j *joining) certify() (err error) {
	if j.again {
		_, err = j.machine.Refresh(j.cmd.Context(), j.address)
	} else {
		_, err = j.machine.Join(j.cmd.Context(), j.address, j.token, j.name, false)
	}
	if err == nil {
		say(j.cmd, "This machine has its %s certificate. Its files:", string(j.Role))
	}
	return err
}
