package resolve

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/report"
)

// rules makes a rule of each word: "web" governs web, and "web/1" also allows port 1.
func rules(words string) json.RawMessage {
	all := policy.Rules{}
	for word := range strings.FieldsSeq(words) {
		job, port, _ := strings.Cut(word, "/")
		rule := policy.Rule{EndpointSelector: &policy.Selector{MatchLabels: map[string]string{"job": job}}, Ingress: []policy.Entry{{}}, Description: word}
		if port != "" {
			rule.Ingress[0].ToPorts = []policy.PortRule{{Ports: []policy.Port{{Port: port}}}}
		}
		all = append(all, rule)
	}
	return all.JSON()
}

// world plays changes through Step.
type world struct {
	accepted map[string]Accepted
	enforced map[string]policy.Record
	memory   Memory
	revision uint64
}

func (w *world) node() Node {
	return Node{Accepted: func(id string) Accepted { return w.accepted[id] }, Enforced: func(id string) policy.Record { return w.enforced[id] }, Current: true}
}

// change takes edits such as "a=web/1", with ! for rules that the agent lacks, ? for a value
// that is no policy, and * for rules that the agent rejects. "a-" deletes, "a>" is Leaving and "a~" Missing.
func (w *world) change(edits string) {
	w.revision++
	var changed []string
	for edit := range strings.SplitSeq(edits, ",") {
		id, verb, text := edit[:1], edit[1], edit[2:]
		a := w.accepted[id]
		a.ID, a.Key, a.Presence, a.Problem, a.Unsupported = id, id, Stored, nil, nil
		problem := &report.Problem{Key: id, Revision: w.revision, Enforcing: report.EnforcingLastGood}
		switch verb {
		case '=', '*':
			if a.Rules, a.Revision = rules(text), w.revision; verb == '*' {
				w.memory = w.memory.Reject(a.Record, "no")
			}
		case '!':
			a.Problem, a.Unsupported = problem, rules(text)
		case '?':
			a.Problem = problem
		case '>':
			a.Presence = Leaving
		case '~':
			a.Presence = Missing
		case '-':
			a = Accepted{}
		}
		w.accepted[id], changed = a, append(changed, id)
	}
	w.step(changed)
}

func (w *world) step(changed []string) {
	var step policy.Step
	step, w.memory = Step(changed, w.node(), w.memory)
	for _, record := range step.Set {
		w.enforced[record.ID] = record
	}
	for _, id := range step.Remove {
		delete(w.enforced, id)
	}
}

func (w *world) String() string {
	var policies []string
	for _, id := range slices.Sorted(maps.Keys(w.enforced)) {
		var words []string
		for _, rule := range decode(w.enforced[id].Rules) {
			words = append(words, rule.Description)
		}
		policies = append(policies, id+"="+strings.Join(words, " "))
	}
	return strings.Join(policies, ",")
}

func play(changes ...string) *world {
	w := &world{accepted: map[string]Accepted{}, enforced: map[string]policy.Record{}}
	for _, edits := range changes {
		w.change(edits)
	}
	return w
}

func TestWhatIsEnforced(t *testing.T) {
	for name, c := range map[string]struct {
		changes []string
		want    string
	}{
		"a whole change":                        {[]string{"a=web/1,b=db", "a=web/2,b-,c=db/3"}, "a=web/2,c=db/3"},
		"a rename that is refused":              {[]string{"a=web/1", "a-,b!web/1"}, "a=web/1"},
		"or rejected by the agent":              {[]string{"a=web/1", "a-,b*web/1"}, "a=web/1"},
		"or to no policy at all":                {[]string{"a=web/1", "a-,b?"}, "a=web/1"},
		"a rule that moves into a refused one":  {[]string{"a=web/1 db,b=x", "a=web/2,b!x db,c=y"}, "a=web/2 web/1 db,b=x,c=y"},
		"an edit beside a broken value":         {[]string{"a=web/1,b=x", "a=web/2,b?,c?"}, "a=web/2,b=x"},
		"the refusal is mended":                 {[]string{"a=web/1,c=db", "a-,b!web/1,c=db/2", "b=web/1"}, "b=web/1,c=db/2"},
		"the refused policy is deleted":         {[]string{"a=web/1", "a-,b!web/1", "b-"}, ""},
		"it is edited, and still refused":       {[]string{"a=web/1", "a-,b!db", "b!db/2"}, "a=web/1"},
		"it is renamed, and still refused":      {[]string{"a=web/1", "a-,b!db", "b-,c!db"}, "a=web/1"},
		"the deleted policy is back":            {[]string{"a=web/1", "a-,b!db", "a=web/1", "a=web/2"}, "a=web/2"},
		"a later edit drops only its own rules": {[]string{"a=web/1", "a=web/2,b!db", "a=web/3"}, "a=web/3 web/1"},
		"an old refusal hurts no later change":  {[]string{"a=web/1,c=x/1", "b!db", "a-,c=x/2"}, "c=x/2"},
		"a rename in two changes":               {[]string{"a=web/1", "b!web/2", "a-"}, "a=web/1"},
		"the same, deleted first":               {[]string{"a=web/1", "a>", "b!web/2", "a-"}, "a=web/1"},
		"an older refusal is no successor":      {[]string{"b!web/2", "a=web/1", "a-"}, ""},
		"nor is one that has a good version":    {[]string{"a=web/1,b=web/2", "b!web/3", "a-"}, "b=web/2"},
		"an edit waits for its deletion":        {[]string{"a=web,b=web/1", "a>,b=db"}, "a=web,b=db web/1"},
		"and goes with it":                      {[]string{"a=web,b=web/1", "a>,b=db", "a-"}, "b=db"},
		"but does not wait for a hold":          {[]string{"a=web,b=web/1", "a>,b=db", "a~"}, "a=web,b=db"},
		"a wipe takes the refused edit":         {[]string{"a=web/1,b=x", "a=web/2,b!db", "a>,b>", "a~,b~"}, "a=web/2 web/1,b=x"},
		"a rejected edit":                       {[]string{"a=web/1", "a*web/2", "a?"}, "a=web/1"},
	} {
		require.Equal(t, c.want, play(c.changes...).String(), name)
	}
}

func TestKeptRulesAreReportedUntilReleased(t *testing.T) {
	w := play("a=web/1,c=db/1", "a-,b!web/1,c=db/2")
	problems, held := Problems([]string{"b"}, w.node(), w.memory)
	var said []string
	for _, p := range problems {
		said = append(said, fmt.Sprintf("%s: %s", p.Key, p.Enforcing))
	}
	require.Equal(t, []string{"b: " + report.EnforcingLastGood, "c: " + report.EnforcingBoth, "a: " + report.EnforcingKept}, said)
	require.Equal(t, []string{"a", "c"}, held)

	w.memory = w.memory.Release(held...)
	w.step(nil)
	require.Equal(t, "c=db/2", w.String())
}

func TestKeptRulesStayUntilTheSourcesAreRead(t *testing.T) {
	w := play("a=web/1", "a-,b!db")
	stored, err := json.Marshal(w.memory)
	require.NoError(t, err)
	require.JSONEq(t, `{"refused":{"b":2},"kept":{"a":{"rules":`+string(rules("web/1"))+`,"for":["b"]}}}`, string(stored), "a stored format")

	restarted := Node{Accepted: func(string) Accepted { return Accepted{} }, Enforced: w.node().Enforced}
	step, memory := Step(nil, restarted, w.memory)
	require.True(t, step.Empty())
	require.True(t, memory.Equal(w.memory))
}

func TestInsteadHasTheEnforcedRulesThatFit(t *testing.T) {
	// Each ID below takes one byte of the room too.
	const room = report.MaxInsteadBytes
	for name, c := range map[string]struct {
		// sizes has the length of each enforced policy's rules.
		sizes          map[string]int
		troubled, want []string
	}{
		"no policy is troubled":       {map[string]int{"a": 10}, nil, nil},
		"only the troubled ones":      {map[string]int{"a": 10, "b": 20, "c": 30}, []string{"a", "c"}, []string{"a", "c"}},
		"one with nothing in force":   {nil, []string{"a"}, nil},
		"an exact fit":                {map[string]int{"a": 10, "b": room - 12}, []string{"a", "b"}, []string{"a", "b"}},
		"one byte over, taken by ID":  {map[string]int{"a": 10, "b": room - 11}, []string{"b", "a"}, []string{"a"}},
		"a large one blocks no other": {map[string]int{"a": room, "b": 10}, []string{"a", "b"}, []string{"b"}},
	} {
		w := play()
		for id, size := range c.sizes {
			w.enforced[id] = policy.Record{ID: id, Rules: []byte(strings.Repeat(id, size))}
		}
		got := Instead(c.troubled, w.node())
		require.Equal(t, c.want, slices.Sorted(maps.Keys(got)), name)
		for id, rules := range got {
			require.EqualValues(t, w.enforced[id].Rules, rules, name)
		}
	}
}

func TestWhichStepsGetAnOverlap(t *testing.T) {
	entry := func(section, port string) string {
		if port != "" {
			port = `"toPorts":[{"ports":[{"port":"` + port + `"}]}]`
		}
		return `{"endpointSelector":{},"` + section + `":[{` + port + `}]}`
	}
	in, out := entry("ingress", "1"), entry("egress", "1")
	for name, c := range map[string]struct {
		before, after string
		want          bool
	}{
		"a deny changes sides":              {entry("egressDeny", "1"), entry("ingressDeny", "1"), true},
		"a default-deny does":               {entry("ingress", ""), entry("egress", ""), true},
		"one side changes":                  {in + "," + out, entry("ingress", "2") + "," + out, false},
		"both sides gain":                   {in, in + "," + out + "," + entry("ingress", "2"), false},
		"one side allows before, one after": {in + "," + entry("egress", ""), out + "," + entry("ingress", ""), false},
		"the same, as a deny changes sides": {in + "," + entry("egressDeny", "2"), out + "," + entry("ingressDeny", "2"), true},
	} {
		old, next := policy.Record{ID: "a", Rules: []byte("[" + c.before + "]")}, policy.Record{ID: "a", Rules: []byte("[" + c.after + "]")}
		overlap := Overlap(policy.Step{Set: []policy.Record{next}}, func(string) policy.Record { return old })
		require.Equal(t, c.want, !overlap.Empty(), name)
		for _, record := range overlap.Set {
			require.JSONEq(t, "["+c.after+","+c.before+"]", string(record.Rules), name)
		}
	}
}
