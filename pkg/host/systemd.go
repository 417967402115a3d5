package host

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
)

// UnitDir is where units are written.
const UnitDir = "/etc/systemd/system/"

// run returns a program's output, or an error that has it.
func run(ctx context.Context, program string, args ...string) (string, error) {
	output, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	text := strings.Join(strings.Fields(string(output)), " ")
	if err != nil {
		return text, fmt.Errorf("`%s %s`: %w: %s", program, strings.Join(args, " "), err, text)
	}
	return text, nil
}

// Systemctl runs that program.
func Systemctl(ctx context.Context, args ...string) error {
	_, err := run(ctx, "systemctl", args...)
	return err
}

// Enable makes a unit run, now and at each boot. One that runs already is restarted only if asked.
func Enable(ctx context.Context, unit string, restart bool) error {
	verb := "start"
	if restart {
		verb = "restart"
	}
	for _, args := range [][]string{{"daemon-reload"}, {"enable", unit}, {verb, unit}} {
		if err := Systemctl(ctx, args...); err != nil {
			return err
		}
	}
	return nil
}
