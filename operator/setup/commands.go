// Package setup holds the commands that make a cluster: `netreap server`, `netreap join` and `netreap renew`.
package setup

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/operator/offline"
	"github.com/netreap/netreap/pkg/server"
	"github.com/netreap/netreap/pkg/server/enrol"
	"github.com/netreap/netreap/pkg/server/pki"
)

const tokenEnv = "NETREAP_JOIN_TOKEN"

// Commands returns server, join and renew.
func Commands() []*cobra.Command {
	servers := &cobra.Command{Use: "server", Short: "Run the kvstore, with no etcd to set up"}
	dir := (*server.Dir)(servers.PersistentFlags().String("dir", string(server.DefaultDir), "the server's files. With another folder no unit is installed, and you run 'netreap server run'"))
	servers.AddCommand(initCommand(dir), serverJoinCommand(dir), runCommand(dir), tokenCommand(dir), statusCommand(dir), removeCommand(dir), backupCommand(dir), restoreCommand(dir))
	return []*cobra.Command{servers, joinCommand(), renewCommand()}
}

func authorDir() (enrol.Machine, error) {
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", cli.Usagef("give --dir, since there is no folder for an author's files: %w", err)
	}
	return enrol.Machine(filepath.Join(dir, "netreap")), nil
}

// DefaultConfig is the config file that a join has left for a command, or empty. It renews an author's certificate if that is due.
// The operator takes only a client's, so that it never runs with the rights of a person.
func DefaultConfig(cmd *cobra.Command) string {
	top := cmd
	for top.HasParent() && top.Parent().HasParent() {
		top = top.Parent()
	}
	client := ""
	if hasSettings(enrol.ClientDir) {
		client = enrol.ClientDir.Settings()
	}
	isOffline := cmd.Flags().Lookup("offline") != nil && (cmd.Flags().Changed("offline") || cmd.Flags().Changed("file"))
	switch author, noHome := authorDir(); {
	case !top.HasParent(), slices.Contains([]string{"doctor", "config", "tables"}, top.Name()), top.Name() == "status" && client != "":
		return client
	case cmd.Flags().Lookup("kvstore") == nil, cmd.Flags().Changed("kvstore"), isOffline, os.Getenv("NETREAP_KVSTORE") != "":
		return ""
	case noHome == nil && hasSettings(author):
		if certificate, err := author.Certificate(); err == nil && pki.Due(certificate) {
			if _, err := author.Refresh(cmd.Context()); err != nil {
				cmd.PrintErrln("warning: your certificate was not renewed:", cli.Text(err.Error()))
			}
		}
		return author.Settings()
	case exists(server.DefaultDir.Settings()):
		return server.DefaultDir.Settings()
	}
	return client
}

// hasSettings says whether a join has written the machine's config file, and that is still there.
func hasSettings(m enrol.Machine) bool { return m.Written().Ever(m.Settings()) && exists(m.Settings()) }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

var errNoToken = cli.Usagef("give the token: as an argument, with --token-file, or in %s", tokenEnv)

// tokenFlag adds --token-file, and returns the reader of the token, which may also be the second argument.
func tokenFlag(cmd *cobra.Command) func(args []string) (enrol.Token, error) {
	file := cmd.Flags().String("token-file", "", "a file that holds the token, in place of the argument or "+tokenEnv)
	return func(args []string) (enrol.Token, error) {
		if _, err := enrol.ParseToken(args[0]); err == nil {
			return enrol.Token{}, cli.Usagef("give a server's address before the token")
		}
		var filed []byte
		if *file != "" {
			var err error
			if filed, err = offline.ReadFile(cmd, *file); err == nil {
				filed, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), filed)
			}
			if err != nil {
				return enrol.Token{}, err
			}
		}
		text := cmp.Or(append(args, "")[1], string(filed), os.Getenv(tokenEnv))
		if text == "" {
			return enrol.Token{}, errNoToken
		}
		token, err := enrol.ParseToken(text)
		if err != nil {
			return token, cli.Usagef("%w", err)
		}
		return token, nil
	}
}

// addressAndToken checks the number of arguments. Its error quotes none, since one may be a token.
func addressAndToken(_ *cobra.Command, args []string) error {
	if len(args) < 1 || len(args) > 2 {
		return cli.Usagef("give a server's address, and the token")
	}
	return nil
}

// ownAddress is the source address from which this machine would reach a host. It sends no packet.
func ownAddress(host string) (string, error) {
	conn, err := net.Dial("udp", net.JoinHostPort(enrol.Host(host), enrol.Port))
	if err != nil {
		return "", cli.Usagef("give --address, since this machine's own is not clear: %w", err)
	}
	return conn.LocalAddr().(*net.UDPAddr).IP.String(), conn.Close()
}

// progress is stdout, unless that is for JSON.
func progress(cmd *cobra.Command) io.Writer {
	if output := cmd.Flags().Lookup("output"); output != nil && output.Value.String() == "json" {
		return cmd.ErrOrStderr()
	}
	return cmd.OutOrStdout()
}

func say(cmd *cobra.Command, format string, args ...string) {
	values := make([]any, len(args))
	for i, arg := range args {
		values[i] = cli.Text(arg)
	}
	_, _ = fmt.Fprintf(progress(cmd), format+"\n", values...) // A failure to print must not stop the setup half way.
}
