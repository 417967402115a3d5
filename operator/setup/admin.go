package setup

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"
	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/server"
	"github.com/netreap/netreap/pkg/server/enrol"
)

func withAdmin(cmd *cobra.Command, dir server.Dir, work func(*server.Admin) error) error {
	admin, err := dir.Admin(cmd.Context())
	if err != nil {
		return err
	}
	defer admin.Close()
	return work(admin)
}

// adminCommand makes cmd run work on the cluster, and print the text that it returns, or the value as JSON.
// If work returns both text and an error, the text is printed and the command fails.
func adminCommand[T any](cmd *cobra.Command, dir *server.Dir, arguments cobra.PositionalArgs, work func(*server.Admin, []string) (T, string, error)) *cobra.Command {
	output := cli.OutputFlag(cmd)
	cmd.Args = cli.Args(arguments)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return withAdmin(cmd, *dir, func(admin *server.Admin) error {
			value, text, err := work(admin, args)
			if text == "" {
				return err
			} else if unprinted := cli.Show(cmd, output, value, text); unprinted != nil {
				return unprinted
			}
			return err
		})
	}
	return cmd
}

// stamp is empty for the zero time, as for the certificate of a server that is down.
func stamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

type newToken struct {
	server.TokenRecord
	Token string `json:"token"`
}

func tokenCommand(dir *server.Dir) *cobra.Command {
	create := &cobra.Command{Use: "create server|client|author", Short: "Make a token, and print the command that joins with it"}
	lifetime := model.Duration(day)
	create.Flags().Var(&lifetime, "ttl", "how long it lasts")
	uses := create.Flags().Uint("uses", 1, "how many machines may join with it; 0 for any number")
	list := &cobra.Command{Use: "list", Short: "List the tokens, without their secrets"}
	revoke := &cobra.Command{Use: "revoke ID", Short: "End a token. The machines that have joined with it stay"}
	group := &cobra.Command{Use: "token", Short: "Make, list and revoke the tokens that machines join with"}
	group.AddCommand(
		adminCommand(create, dir, cobra.ExactArgs(1), func(a *server.Admin, args []string) (newToken, string, error) {
			role := enrol.Role(args[0])
			if !slices.Contains([]enrol.Role{enrol.Server, enrol.Client, enrol.Author}, role) || lifetime <= 0 {
				return newToken{}, "", cli.Usagef("give the role server, client or author, and a --ttl above 0")
			}
			token, record, err := a.CreateToken(create.Context(), role, time.Duration(lifetime), *uses)
			if err != nil {
				return newToken{}, "", err
			}
			return newToken{record, token.Reveal()}, joinLine(a.Config, token) + "\n", nil
		}),
		adminCommand(list, dir, cobra.NoArgs, func(a *server.Admin, _ []string) ([]server.TokenRecord, string, error) {
			records, err := a.Tokens(list.Context())
			if err != nil {
				return nil, "", err
			}
			rows := cli.Table{{"ID", "ROLE", "STATE", "USED", "EXPIRES"}}
			for _, r := range records {
				rows.Add(r.ID, string(r.Role), r.State(), strings.TrimSuffix(fmt.Sprintf("%d of %d", r.Used, r.Uses), " of 0"), stamp(r.Expires))
			}
			return records, rows.String(), nil
		}),
		adminCommand(revoke, dir, cobra.ExactArgs(1), func(a *server.Admin, args []string) (server.TokenRecord, string, error) {
			record, err := a.RevokeToken(revoke.Context(), args[0])
			if err != nil {
				return record, "", err
			}
			return record, "revoked " + record.ID + "\n", nil
		}))
	return group
}

func statusCommand(dir *server.Dir) *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show the members, their health and size, and the certificates; the status is 1 if something is amiss"}
	return adminCommand(cmd, dir, cobra.NoArgs, func(a *server.Admin, _ []string) (server.Status, string, error) {
		s, err := a.Status(cmd.Context())
		if err != nil {
			return s, "", err
		}
		mebibytes := func(n int64) string { return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20)) }
		members, machines := cli.Table{{"SERVER", "ADDRESS", "STATE", "SIZE", "IN USE", "QUOTA", "CERTIFICATE UNTIL"}}, cli.Table{{"MACHINE", "JOINED", "CERTIFICATE UNTIL"}}
		for _, m := range s.Members {
			if m.Quota == 0 {
				members.Add(m.Name, m.Address, m.State, "", "", "", stamp(m.Expires))
			} else {
				members.Add(m.Name, m.Address, m.State, mebibytes(m.Size), mebibytes(m.Used), mebibytes(m.Quota), stamp(m.Expires))
			}
		}
		for _, m := range s.Machines {
			machines.Add(m.ID(), stamp(m.Joined), stamp(m.Expires))
		}
		text := fmt.Sprintf("%s\n%s\nThe authority lasts until %s.\n", members, machines, stamp(s.AuthorityExpires))
		if !s.LastBackup.IsZero() {
			text += "This server's last backup is from " + stamp(s.LastBackup) + ".\n"
		}
		if len(s.Members)%2 == 0 {
			text += fmt.Sprintf("%d servers outlast no more failures than %d: add one.\n", len(s.Members), len(s.Members)-1)
		}
		for _, problem := range s.Problems {
			text, err = text+"problem: "+cli.Text(problem)+"\n", cli.ErrReported
		}
		return s, text, err
	})
}

func removeCommand(dir *server.Dir) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Take out a server, or a client or author and its access",
		Long:  "Take out a server, or a client or author and its access. Where a name is not unique, put server:,\nclient: or author: before it. Drain a client first: it can then neither learn of others nor be learnt of.",
	}
	return adminCommand(cmd, dir, cobra.ExactArgs(1), func(a *server.Admin, args []string) (map[string]string, string, error) {
		removed, err := a.Remove(cmd.Context(), args[0])
		if err != nil {
			return nil, "", err
		}
		role, _, _ := strings.Cut(removed, ":")
		if role == string(enrol.Server) {
			cmd.PrintErrf("warning: that machine keeps every right while it has the authority's key. There, run `%s`, and delete %s\n", disableServer, server.DefaultDir)
		}
		tokens, _ := a.Tokens(cmd.Context()) // It is only for a reminder.
		for _, t := range tokens {
			if string(t.Role) == role && t.State() == "valid" {
				cmd.PrintErrf("warning: whoever has the token %s can join again, until `netreap server token revoke %[1]s`\n", t.ID)
			}
		}
		return map[string]string{"removed": removed}, "removed " + cli.Text(removed) + "\n", nil
	})
}

func backupCommand(dir *server.Dir) *cobra.Command {
	cmd := &cobra.Command{Use: "backup [FILE]", Short: "Write a backup now. It holds the authority's key, so keep it as a secret"}
	return adminCommand(cmd, dir, cobra.MaximumNArgs(1), func(a *server.Admin, args []string) (map[string]string, string, error) {
		path, err := a.Backup(cmd.Context(), append(args, "")[0])
		if err != nil {
			return nil, "", err
		}
		return map[string]string{"file": path}, "wrote " + cli.Text(path) + "\n", nil
	})
}
