package inquiry

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/explain/ways"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/workload"
)

// mostQuestions bounds the connections that an operator judges for one Pair.
const mostQuestions = 3000

// Pair is the verdicts from one end to another.
type Pair struct {
	Verdicts []Verdict `json:"verdicts"`
	// Entries has the YAML of each entry that a reason names.
	Entries  []Entry  `json:"entries"`
	Warnings []string `json:"warnings"`
	// Unsure says why any of it may be wrong, if so.
	Unsure string `json:"unsure,omitempty"`
}

// Verdict is the connections between two parties that fare alike, for the same reasons.
type Verdict struct {
	From    string   `json:"from"`
	To      string   `json:"to"`
	Ports   string   `json:"ports"`
	Word    string   `json:"verdict"`
	Via     ways.Via `json:"via"`
	Reasons []Line   `json:"reasons"`

	ports explain.Ports
}

// Entry is the text of one entry of a policy.
type Entry struct {
	explain.Origin
	Text string `json:"text"`
}

// AskPair judges one port, or every port if port is empty. It takes the names of `netreap explain`, and those of overview.WholeMap's Others.
// It keeps only the policies that have a say, so that an operator has memory for it.
func AskPair(ctx context.Context, stores overview.Stores, from, to, port string) (Pair, error) {
	pair := Pair{Verdicts: []Verdict{}, Entries: []Entry{}, Warnings: []string{}}
	if from == "" || to == "" || from == outside && to == outside {
		return pair, overview.BadQuestion(errors.New("name a source and a destination, one of them in the cluster"))
	}
	q, err := Ask(endOf("from", from), endOf("to", to), cmp.Or(port, "1"), "")
	if err != nil {
		return pair, overview.BadQuestion(err)
	}
	if port == "" && q.IsToService() {
		q.port = 0
	}
	c := &Scene{Warn: func(warnings ...string) {
		for _, warning := range warnings {
			if !slices.Contains(pair.Warnings, warning) {
				pair.Warnings = append(pair.Warnings, warning)
			}
		}
	}}
	parties, err := c.readFor(ctx, stores, q)
	if err != nil {
		return pair, err
	}
	ends := slices.DeleteFunc(slices.Clone(c.Running), func(w overview.Workload) bool {
		return !slices.ContainsFunc(parties, func(labels []string) bool { return slices.Equal(labels, w.Labels) })
	})
	pair.Unsure = cmp.Or(append([]string{c.stored.Unsure(c.Fleet)}, c.stored.Doubtful(ends, c.Layout, c.Fleet)...)...)
	j := &judging{Scene: c, asked: q, everyPort: port == "" && !q.IsToService()}
	if from == outside || to == outside {
		pair.Verdicts, err = j.withOutside(ctx, to == outside)
	} else {
		pair.Verdicts, err = j.between(ctx, q)
	}
	if err != nil {
		return pair, err
	}
	if !q.IsToService() && slices.ContainsFunc(pair.Verdicts, func(v Verdict) bool { return v.Word != Word(false) }) {
		c.warnOfClosedDNS(ctx, q)
	}
	// The direct ways come first, and of those what is allowed.
	slices.SortStableFunc(pair.Verdicts, func(a, b Verdict) int { return cmp.Or(cmp.Compare(a.Via, b.Via), cmp.Compare(a.Word, b.Word)) })
	pair.Entries = c.entriesOf(pair.Verdicts)
	return pair, nil
}

func endOf(field, name string) End {
	switch name {
	case overview.Stranger:
		return End{Field: field, Labels: overview.StrangerLabels()}
	case overview.Host, overview.RemoteNode:
		return End{Field: field, Labels: []string{"reserved:" + name}}
	case outside:
		return End{Field: field, Name: anyOutside.String()}
	}
	return End{Field: field, Name: name}
}

// readFor first finds the question's parties, which needs no policy, and then reads only the policies that govern them.
// It returns the parties' labels.
func (c *Scene) readFor(ctx context.Context, stores overview.Stores, q Question) (labelSets [][]string, err error) {
	if c.Fleet, err = stores.Fleet(ctx); err != nil {
		return nil, err
	}
	if err := c.readWorkloads(ctx, stores); err != nil {
		return nil, err
	}
	if err := c.Load(); err != nil {
		return nil, err
	}
	sources, errFrom := c.find(ctx, &q.from)
	targets, errTo := c.targets(ctx, &q.to, &q.question)
	if err := errors.Join(errFrom, errTo); err != nil {
		return nil, err
	}
	if err := c.checkWays(sources, targets); err != nil {
		return nil, err
	}
	for _, t := range targets {
		sources = append(sources, t.Party)
		// Any port of a node may be asked about, and so may the workloads behind its mapped ones.
		for _, port := range c.Layout.MappedOn(t.end.Node) {
			behind, _ := c.behind(t.Party, question{port: port, protocol: "tcp"})
			sources = append(sources, behind)
		}
	}
	for _, p := range sources {
		labelSets = append(labelSets, p.Labels)
	}
	stored, err := stores.Governing(ctx, labelSets)
	if err != nil {
		return nil, err
	}
	c.take(stored)
	return labelSets, c.Load()
}

// checkWays refuses a pair with more ways than an operator has memory for.
// That happens only where nodes have labels, since no node can then stand for another.
func (c *Scene) checkWays(sources []Party, targets []target) error {
	const mostWays = 10_000
	labelled := slices.ContainsFunc(c.Layout.Nodes, func(n *ways.Node) bool { return n.Labels != nil })
	for _, source := range sources {
		if labelled && slices.ContainsFunc(targets, func(t target) bool { return len(source.end.Places)*len(t.end.Places) > mostWays }) {
			return errors.New("these two may run on too many pairs of nodes for the operator to judge: use `netreap explain`")
		}
	}
	return nil
}

// warnOfClosedDNS says where a source may reach a workload's address, and cannot look up its services.
func (c *Scene) warnOfClosedDNS(ctx context.Context, q Question) {
	// readFor has found both ends, and reported any error.
	sources, _ := c.find(ctx, &q.from)
	destinations, _ := c.find(ctx, &q.to)
	isService := func(label string) bool {
		return strings.HasPrefix(label, workload.SourceNetreap+":"+workload.KeyServicePrefix)
	}
	if !slices.ContainsFunc(destinations, func(p Party) bool { return slices.ContainsFunc(p.Labels, isService) }) {
		return
	}
	keys := service.Keys(c.stores.Cluster)
	entries, _, _ := c.stores.KV.List(ctx, keys.Resolvers()) // Without them, the port is taken to be 53.
	state := service.NewState(keys)
	state.Apply(store.Update{Entries: entries})
	c.noteDNSPort(state)
	for _, source := range sources {
		if denied, _ := c.lookUp(source); denied != nil {
			c.Warn(nameOf(source) + " may not reach DNS, so a call by name fails whatever is allowed here")
		}
	}
}

// judging is the work on one Pair.
type judging struct {
	*Scene
	asked     Question
	everyPort bool
	questions int
}

// count adds to the questions that have been judged, and fails once they are too many.
func (j *judging) count(questions int) error {
	if j.questions += questions; j.questions > mostQuestions {
		return overview.BadQuestion(errors.New("the rules tell too many ports and addresses apart to list them: ask about one port, or one address"))
	}
	return nil
}

// between judges the question's port, or every port if it named none.
func (j *judging) between(ctx context.Context, q Question) ([]Verdict, error) {
	if j.everyPort {
		return j.onEveryPort(ctx, q)
	}
	if err := j.count(1); err != nil {
		return nil, err
	}
	found, err := j.Explain(ctx, q)
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	return verdictsIn(found), nil
}

// onEveryPort judges the first port of each run, and joins the runs that fare alike.
func (j *judging) onEveryPort(ctx context.Context, q Question) (verdicts []Verdict, err error) {
	sources, errFrom := j.find(ctx, &q.from)
	destinations, errTo := j.find(ctx, &q.to)
	if err := errors.Join(errFrom, errTo); err != nil {
		return nil, err
	}
	runs := j.runs(sources, destinations)
	if err := j.count(len(runs)); err != nil {
		return nil, err
	}
	for _, run := range runs {
		q.port, q.protocol = run.First, strings.ToLower(run.Protocol)
		var targets []target
		for _, p := range destinations {
			targets = append(targets, j.aim(p, q.question)...)
		}
		found, err := j.explainBetween(q, sources, targets)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		for _, v := range verdictsIn(found) {
			at := slices.IndexFunc(verdicts, func(o Verdict) bool { return o.From == v.From && o.To == v.To && o.faresLike(v) })
			if at < 0 {
				at, verdicts = len(verdicts), append(verdicts, v)
			}
			verdicts[at].ports = verdicts[at].ports.With(explain.Ports{run})
			verdicts[at].Ports = verdicts[at].ports.String()
		}
	}
	return verdicts, nil
}

// verdictsIn makes a verdict for each connection's direct ways, and one more for its mapped ports if those fare otherwise.
func verdictsIn(found Explanation) (verdicts []Verdict) {
	for _, whole := range found.Connections {
		direct := ""
		for _, via := range []ways.Via{ways.Direct, ways.Mapped} {
			one := whole
			if one.Ways = slices.DeleteFunc(slices.Clone(whole.Ways), func(w ways.Way) bool { return w.Via != via }); len(one.Ways) == 0 {
				continue
			}
			answer := ways.Sum(one.Ways)
			one.Allowed, one.Unsettled = answer == ways.Allowed, answer == ways.Unsettled
			word := one.Word()
			if one.Unsettled && !slices.ContainsFunc(one.Ways, func(w ways.Way) bool { return w.Unknown != "" }) {
				word = "partly allowed"
			}
			if word != direct {
				verdicts = append(verdicts, Verdict{
					From: nameOf(one.From), To: nameOf(one.To), Ports: cmp.Or(one.Port, found.Port), Word: word, Via: via,
					Reasons: one.Reasons(func(text string) string { return text }),
				})
			}
			direct = word
		}
	}
	return verdicts
}

func nameOf(p Party) string {
	if slices.Equal(p.Labels, overview.StrangerLabels()) {
		return overview.Stranger
	}
	return strings.TrimPrefix(p.Name, "reserved:")
}

func (v Verdict) faresLike(o Verdict) bool {
	return v.Word == o.Word && v.Via == o.Via && slices.EqualFunc(v.Reasons, o.Reasons, func(a, b Line) bool { return a.Text == b.Text })
}

// runs divides all ports into runs, within each of which the parties fare alike.
func (j *judging) runs(sources, destinations []Party) (runs explain.Ports) {
	var edges []uint16
	for _, to := range destinations {
		for _, from := range sources {
			for _, edge := range j.site.Edges(from.end, to.end) {
				// A mapped port, or that of a check, is a run of its own.
				edges = append(edges, edge, max(edge, edge+1))
			}
		}
		for _, port := range j.Layout.MappedOn(to.end.Node) {
			edges = append(edges, port, max(port, port+1))
		}
	}
	slices.Sort(edges)
	edges = slices.Compact(edges)
	for _, all := range explain.AllPorts() {
		for i, first := range edges {
			run := explain.PortRange{Protocol: all.Protocol, First: first, Last: all.Last}
			if i+1 < len(edges) {
				run.Last = edges[i+1] - 1
			}
			runs = append(runs, run)
		}
	}
	return runs
}

func (c *Scene) entriesOf(verdicts []Verdict) []Entry {
	entries := []Entry{}
	for _, v := range verdicts {
		for _, line := range v.Reasons {
			if line.By == nil || slices.ContainsFunc(entries, func(e Entry) bool { return e.Origin == *line.By }) {
				continue
			}
			if rules := c.Policies[line.By.Policy]; line.By.Rule < len(rules) {
				rule := rules[line.By.Rule]
				sections := map[string][]policy.Entry{"ingress": rule.Ingress, "ingressDeny": rule.IngressDeny, "egress": rule.Egress, "egressDeny": rule.EgressDeny}
				if section := sections[line.By.Section]; line.By.Entry < len(section) {
					entries = append(entries, Entry{*line.By, policy.YAML(section[line.By.Entry])})
				}
			}
		}
	}
	return entries
}
