package policy_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

type script = *testscript.TestScript

var folder = keys.Folder(keys.Policies)

func (s *site) commands() map[string]func(script, bool, []string) {
	commands := map[string]func(script, []string) error{
		// operator start [FLAG…] | stop | kill. start also restarts.
		"operator": s.runOperator,
		// agent restart | restart-slowly | refuses TEXT | host-firewall
		"agent": s.runAgent,
		// store ±NAME[=FILE]… writes and deletes in one transaction, as another tool would. A NAME that starts with / is a whole key.
		"store": s.write,
		// fill FOLDER COUNT PORT writes that many policy files about other jobs.
		"fill": fill,
		// wide FILE RANGES PORTS writes a policy that lets that many address ranges reach web on that many ports.
		"wide": wide,
		// begin ±NAME[=FILE]… lists those writes in the journal, as an apply does that dies afterwards.
		"begin": s.begin,
		// etcd wipe PREFIX | replace
		"etcd": s.runEtcd,
		// consul keeps the policies in Consul. consul deny|fail|hang|pass KEY does that to the operator's requests for KEY.
		"consul": s.runConsul,
		// verdicts ±JOB… waits until web lets those jobs in, or keeps them out.
		"verdicts": func(_ script, args []string) error { return eventually(func() error { return s.verdicts(args) }) },
		// steady ±JOB… demands those verdicts of every state of the agent, until the next steady.
		"steady": s.keepSteady,
		// current waits until the node reports that it has taken in the stored policies.
		"current": func(script, []string) error { return eventually(s.current) },
		// report PATTERN and log PATTERN wait for a match in the node's report, and in the operator's log.
		"report": func(_ script, args []string) error { return awaitMatch(args[0], s.report) },
		"log": func(_ script, args []string) error {
			return awaitMatch(args[0], func() (string, error) { return s.Log(), nil })
		},
		// sound waits until the node reports no fault.
		"sound": func(script, []string) error { return eventually(s.sound) },
		// host ±TEXT… waits until the agent's host rules have each text, or lack it.
		"host": func(_ script, args []string) error { return eventually(func() error { return s.hostRules(args) }) },
		// table NAME FILE waits until `netreap tables NAME` prints FILE, with N for each revision.
		"table": s.table,
		// run JOB starts a job. labels JOB PATTERN waits until its endpoint's labels match.
		"run": func(_ script, args []string) (err error) {
			s.allocations[args[0]], err = s.Run(args[0], nil)
			return err
		},
		"labels": func(_ script, args []string) error {
			return awaitMatch(args[1], func() (string, error) { return strings.Join(s.Agent.Labels(s.allocations[args[0]]), " "), nil })
		},
		// linger gives the operator the time to do what it must not: longer than a removal's grace period.
		"linger": func(script, []string) error { time.Sleep(3 * time.Second); return nil },
		// freeze FILE and thaw FILE make a file impossible to replace, and possible again.
		"freeze": func(_ script, args []string) error { return s.freeze(args[0]) },
		"thaw":   func(_ script, args []string) error { return thaw(args[0]) },
		// netreap ARG… runs the command line on the node.
		"netreap": s.netreap,
	}
	wrapped := map[string]func(script, bool, []string){}
	for name, command := range commands {
		wrapped[name] = func(ts script, negated bool, args []string) {
			if err := command(ts, args); !negated {
				ts.Check(err)
			} else if err == nil {
				ts.Fatalf("%s succeeded", name)
			}
		}
	}
	return wrapped
}

func pauseBriefly() { time.Sleep(20 * time.Millisecond) }

func eventually(check func() error) error {
	for giveUp := time.Now().Add(time.Minute); ; pauseBriefly() {
		if err := check(); err == nil || time.Now().After(giveUp) {
			return err
		}
	}
}

func awaitMatch(pattern string, read func() (string, error)) error {
	want := regexp.MustCompile(pattern)
	return eventually(func() error {
		text, err := read()
		if err == nil && !want.MatchString(text) {
			err = fmt.Errorf("no match for %s in:\n%s", pattern, text)
		}
		return err
	})
}

func (s *site) runOperator(_ script, args []string) error {
	if args[0] == "kill" {
		return s.KillOperator()
	}
	if err := s.StopOperator(); err != nil || args[0] == "stop" {
		return err
	}
	return s.StartOperator(s.operator, slices.Concat(s.operatorFlags, args[1:])...)
}

func (s *site) runAgent(_ script, args []string) error {
	if s.Agent.Stop(); args[0] == "refuses" {
		s.Agent.Refuses = args[1]
	} else if args[0] == "restart-slowly" {
		s.Agent.RestoresFor = 4 * time.Second
	} else if args[0] == "host-firewall" {
		s.Agent.HostFirewall = true
		s.Agent.AddHostEndpoint()
	}
	return s.Agent.Start()
}

func (s *site) netreap(ts script, args []string) error {
	if args[0] == "policy" {
		args = append(args, s.cliFlags...)
	}
	cmd := s.Command(s.cli, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = ts.Getenv("WORK"), ts.Stdout(), ts.Stderr()
	return cmd.Run()
}

func opsOf(ts script, args []string) (ops []store.Op) {
	for _, arg := range args {
		name, file, _ := strings.Cut(arg[1:], "=")
		key, whole := strings.CutPrefix(name, "/")
		if !whole {
			key = folder + name
		}
		op := store.Op{Key: key, Delete: arg[0] == '-'}
		if !op.Delete {
			op.Value = []byte(strings.TrimSpace(ts.ReadFile(file)))
		}
		ops = append(ops, op)
	}
	return ops
}

func (s *site) write(ts script, args []string) error {
	return eventually(func() error { return s.policies.Commit(context.Background(), nil, opsOf(ts, args)) })
}

func (s *site) begin(ts script, args []string) error {
	var writes []change.Write
	for _, op := range opsOf(ts, args) {
		if name := strings.TrimPrefix(op.Key, folder); op.Delete {
			writes = append(writes, change.Delete(name))
		} else {
			writes = append(writes, change.Put(name, op.Value))
		}
	}
	_, err := change.Folder{Store: s.policies, Prefix: folder, MaxBytes: s.policies.Limits().Bytes}.Begin(context.Background(), "ana", writes)
	return err
}

func fill(ts script, args []string) error {
	count, err := strconv.Atoi(args[1])
	for i := 0; i < count && err == nil; i++ {
		text := fmt.Sprintf(`[{"endpointSelector":{"matchLabels":{"netreap:nomad.job_id":"other-%d"}},"ingress":[{"toPorts":[{"ports":[{"port":%q}]}]}]}]`, i, args[2])
		err = os.WriteFile(ts.MkAbs(filepath.Join(args[0], fmt.Sprintf("m-%03d.json", i))), []byte(text), 0o600)
	}
	return err
}

func wide(ts script, args []string) error {
	list := func(count, format string) string {
		n, err := strconv.Atoi(count)
		ts.Check(err)
		items := make([]string, n)
		for i := range items {
			items[i] = fmt.Sprintf(format, 1000+i)
		}
		return strings.Join(items, ",")
	}
	text := fmt.Sprintf(`[{"endpointSelector":{"matchLabels":{"netreap:nomad.job_id":"web"}},"ingress":[{"fromCIDR":[%s],"toPorts":[{"ports":[%s]}]}]}]`,
		list(args[1], `"2001:db8::%d/128"`), list(args[2], `{"port":"%d","protocol":"TCP"}`))
	return os.WriteFile(ts.MkAbs(args[0]), []byte(text), 0o600)
}

func (s *site) runEtcd(_ script, args []string) error {
	if args[0] == "wipe" {
		_, err := s.etcd.Client.Delete(context.Background(), args[1], clientv3.WithPrefix())
		return err
	}
	s.etcd.Stop()
	s.etcd.Dir = s.t.TempDir()
	s.etcd.Start()
	return nil
}

func (s *site) runConsul(_ script, args []string) error {
	if len(args) == 0 {
		s.useConsul()
	} else {
		s.faults.Store(args[1], args[0])
	}
	return nil
}

func (s *site) verdicts(args []string) error {
	for _, arg := range args {
		from, to := s.allocations[arg[1:]], s.allocations["web"]
		if !slices.Contains(s.Agent.Labels(from), "netreap:nomad.job_id="+arg[1:]) || !slices.Contains(s.Agent.Labels(to), "netreap:nomad.job_id=web") {
			return fmt.Errorf("%s or web has no labels", arg[1:])
		}
		if allowed, err := s.Agent.Allows(from, to, 80); err != nil || allowed != (arg[0] == '+') {
			return errors.Join(fmt.Errorf("%s does not hold", arg), err)
		}
	}
	return nil
}

func (s *site) keepSteady(_ script, args []string) error {
	for _, arg := range s.steady {
		verdicts, err := s.Agent.Allowed(s.allocations[arg[1:]], s.allocations["web"], 80)
		if err != nil || slices.Contains(verdicts, arg[0] != '+') {
			return errors.Join(fmt.Errorf("%s did not hold throughout: whether it was let in went %v", arg, verdicts), err)
		}
	}
	s.steady = args
	s.Agent.Record()
	return nil
}

func (s *site) report() (string, error) {
	entry, err := s.kv.Get(context.Background(), cluster.Reports()+"simulated")
	return string(entry.Value), err
}

func (s *site) sound() error {
	text, err := s.report()
	if strings.Contains(text, `"faults"`) {
		return fmt.Errorf("the report has faults: %s", text)
	}
	return err
}

func (s *site) hostRules(args []string) error {
	rules := string(s.Agent.HostRules().JSON())
	for _, arg := range args {
		if strings.Contains(rules, arg[1:]) != (arg[0] == '+') {
			return fmt.Errorf("%s does not hold of %s", arg, rules)
		}
	}
	return nil
}

func (s *site) current() error {
	entries, _, err := s.policies.List(context.Background(), folder)
	var want report.Digest
	for _, entry := range change.ByName(folder, entries) {
		want.Toggle(entry.Key, entry.Revision)
	}
	text, unread := s.report()
	if !regexp.MustCompile(`"prefix":\{[^}]*"digest":"` + want.String()).MatchString(text) {
		return errors.Join(fmt.Errorf("the report lacks digest %s: %s", want, text), err, unread)
	}
	return err
}

func (s *site) table(ts script, args []string) error {
	listening, numbers := regexp.MustCompile(`Listening.*address="?([0-9.:]+).*module=api`), regexp.MustCompile(` \d+ `)
	tidy := func(text string) string {
		return strings.Join(strings.Fields(text), " ")
	}
	return eventually(func() error {
		address := listening.FindStringSubmatch(s.Log())
		if address == nil {
			return errors.New("the operator serves no API: start it with --api-address=127.0.0.1:0")
		}
		out, err := s.Command(s.cli, "tables", args[0], "--api-address="+address[1]).CombinedOutput()
		if err != nil || tidy(numbers.ReplaceAllString(string(out), " N ")) != tidy(ts.ReadFile(args[1])) {
			return errors.Join(fmt.Errorf("the table is:\n%s", out), err)
		}
		return nil
	})
}

// freeze needs the file's own flag for root. For anyone else, it closes the whole directory.
func (s *site) freeze(path string) error {
	s.t.Cleanup(func() { _ = thaw(path) }) // The script may have thawed it.
	if os.Geteuid() == 0 {
		return exec.Command("chattr", "+i", path).Run()
	}
	return os.Chmod(filepath.Dir(path), 0o500)
}

func thaw(path string) error {
	if os.Geteuid() == 0 {
		return exec.Command("chattr", "-i", path).Run()
	}
	return os.Chmod(filepath.Dir(path), 0o700)
}
