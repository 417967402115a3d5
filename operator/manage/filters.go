package manage

import (
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/store/variables"
)

// moment is the value of --since.
type moment struct{ time.Time }

func sinceFlag(cmd *cobra.Command, what string) *moment {
	m := &moment{}
	cmd.Flags().Var(m, "since", what+" since then: such as 10m, 48h or 2026-12-01T09:00:00Z")
	return m
}

func (m *moment) Set(text string) (err error) {
	if ago, err := time.ParseDuration(text); err == nil && ago >= 0 {
		m.Time = time.Now().Add(-ago)
		return nil
	}
	if m.Time, err = time.Parse(time.RFC3339, text); err != nil {
		return errors.New("use a length of time such as 10m or 48h, or a time such as 2026-12-01T09:00:00Z")
	}
	return nil
}

func (m *moment) String() string {
	if m.IsZero() {
		return ""
	}
	return flow.Stamp(m.Time)
}

func (*moment) Type() string { return "time" }

// choice is the flags that pick workloads.
type choice struct {
	job, namespace string
	connection     *Connection
}

// choiceFlags adds --job, and makes the connection's --namespace pick workloads too.
func choiceFlags(cmd *cobra.Command, c *Connection) *choice {
	ch := &choice{connection: c}
	cmd.Flags().StringVar(&ch.job, "job", "", "only that job, as JOB or NAMESPACE/JOB")
	cmd.Flags().Lookup("namespace").Usage = "only the jobs of that Nomad namespace; with --policy-store nomad, also that of the variables"
	return ch
}

// settle works out the job and the namespace. Call it before using the connection,
// which would refuse a --namespace with any store but Nomad Variables.
func (ch *choice) settle() error {
	at := &ch.connection.policies
	if ch.namespace = at.namespace; at.kind != variables.Kind {
		at.namespace = ""
	}
	if namespace, job, both := strings.Cut(ch.job, "/"); both {
		if namespace == "" || job == "" || ch.namespace != "" && ch.namespace != namespace {
			return cli.Usagef("--job %q: use JOB or NAMESPACE/JOB, with no other --namespace", ch.job)
		}
		ch.namespace, ch.job = namespace, job
	}
	return nil
}

func (ch *choice) all() bool { return ch.job == "" && ch.namespace == "" }

func (ch *choice) picks(e flow.End) bool {
	return ch.all() || e.Class == flow.Workload && (ch.job == "" || ch.job == e.Job) && (ch.namespace == "" || ch.namespace == e.Namespace)
}
