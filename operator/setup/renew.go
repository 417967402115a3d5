package setup

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/logs"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/server/enrol"
	"github.com/netreap/netreap/pkg/server/pki"
)

// A client asks this often, and sooner after a failure or with short-lived certificates.
const renewInterval, renewRetry = 5 * time.Minute, 30 * time.Second

func renewCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "renew",
		Short: "Renew this machine's certificate if that is due, and update its list of servers",
		Long:  "Renew this machine's certificate if half of its life is over, and update its list of servers.\nOn a client the unit netreap-renew does this, and for an author each command does.",
		Args:  cli.Args(cobra.NoArgs),
	}
	dir := cmd.Flags().String("dir", "", "the folder that 'netreap join' wrote (default: the client's, or else the author's)")
	follow := cmd.Flags().Bool("follow", false, "keep doing so")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		machine := enrol.Machine(*dir)
		if *dir == "" {
			if machine = enrol.ClientDir; machine.Pin() == "" {
				var err error
				if machine, err = authorDir(); err != nil {
					return err
				}
			}
		}
		if *follow {
			log, err := logs.New(cmd.ErrOrStderr(), "text", false)
			if err == nil {
				keepRenewing(cmd.Context(), machine, log)
			}
			return err
		}
		if _, err := machine.Refresh(cmd.Context()); err != nil {
			return err
		}
		certificate, err := machine.Certificate()
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "the certificate lasts until", stamp(certificate.NotAfter))
		}
		return err
	}
	return cmd
}

func keepRenewing(ctx context.Context, machine enrol.Machine, log *slog.Logger) {
	for interval := time.Duration(0); pause.For(ctx, interval); {
		interval = renewInterval
		if answer, err := machine.Refresh(ctx); err != nil && ctx.Err() == nil {
			interval = renewRetry
			log.Error("Cannot renew the certificate, or learn of the servers", "error", err)
		} else if answer.Certificate != "" {
			log.Info("Renewed the certificate")
		}
		if certificate, err := machine.Certificate(); err == nil {
			interval = min(interval, pki.Lifetime(certificate)/12)
		}
	}
}
