//go:build e2e

package e2e

import (
	"fmt"
	"strings"

	"github.com/netreap/netreap/test/lab"
)

// form is one way to write the peers of a rule. In peers, "@" stands for "from" or "to".
type form struct {
	name, peers string
	// legacy marks a form that netreap only takes where it has no last good version.
	legacy bool
}

func peerForms() []form {
	endpoints := func(name, selectors string) form { return form{name: name, peers: `"@Endpoints": [` + selectors + `]`} }
	term := func(key, operator, values string) string {
		return fmt.Sprintf(`{"matchExpressions": [{"key": %q, "operator": %q, "values": [%s]}]}`, key, operator, values)
	}
	forms := []form{
		endpoints("empty selector", `{}`),
		endpoints("empty selector beside another", `{}, `+jobSelector("friend")),
		endpoints("matchLabels with a source", jobSelector("friend")),
		endpoints("matchLabels with no source", `{"matchLabels": {"nomad.job_id": "friend"}}`),
		endpoints("matchLabels with source any", `{"matchLabels": {"any:tier": "gold"}}`),
		endpoints("matchLabels with the wrong source", `{"matchLabels": {"k8s:tier": "gold"}}`),
		endpoints("In", term("netreap:nomad.job_id", "In", `"friend", "absent"`)),
		endpoints("NotIn", term("netreap:nomad.job_id", "NotIn", `"friend"`)),
		endpoints("NotIn with no source", term("tier", "NotIn", `"gold"`)),
		endpoints("Exists", term("nomad:tier", "Exists", "")),
		endpoints("DoesNotExist", term("nomad:tier", "DoesNotExist", "")),
		endpoints("reserved:host", `{"matchLabels": {"reserved:host": ""}}`),
		endpoints("reserved:remote-node", `{"matchLabels": {"reserved:remote-node": ""}}`),
		endpoints("reserved:world", `{"matchLabels": {"reserved:world": ""}}`),
		endpoints("reserved:all", `{"matchLabels": {"reserved:all": ""}}`),
		endpoints("not reserved:world", term("reserved:world", "DoesNotExist", "")),
		endpoints("not reserved:remote-node", term("reserved:remote-node", "DoesNotExist", "")),
		{name: "CIDR of the outside", peers: `"@CIDR": ["` + lab.HubIP + `/32"]`},
		{name: "CIDR of everything", peers: `"@CIDR": ["0.0.0.0/0"]`},
		{name: "CIDR of the nodes and jobs", peers: `"@CIDR": ["192.168.77.8/29", "10.77.0.0/16"]`},
		{name: "CIDR with an exception", peers: `"@CIDRSet": [{"cidr": "192.168.0.0/16", "except": ["` + lab.HubIP + `/32"]}]`},
		{name: "no peers"},
	}
	for entity := range strings.FieldsSeq("all world world-ipv4 world-ipv6 cluster host remote-node init ingress unmanaged health kube-apiserver none") {
		forms = append(forms, form{name: "entity " + entity, peers: `"@Entities": ["` + entity + `"]`})
	}
	for _, field := range []string{"Endpoints", "Entities", "CIDR"} {
		forms = append(forms, form{name: "empty list of " + field, peers: `"@` + field + `": []`, legacy: true})
	}
	return forms
}

// placement is where in a rule a form stands. Each has a task group of its own as its subject.
type placement struct {
	egress, deny, ports bool
}

func allPlacements() (all []placement) {
	for i := range 8 {
		all = append(all, placement{egress: i&4 != 0, deny: i&2 != 0, ports: i&1 != 0})
	}
	return all
}

func (p placement) direction() (section, preposition string) {
	if p.egress {
		return "egress", "to"
	}
	return "ingress", "from"
}

func (p placement) String() string {
	name, _ := p.direction()
	if p.deny {
		name += "Deny"
	}
	if p.ports {
		name += "-ports"
	}
	return name
}

// rule puts the form in its place. A deny stands beside an entry that allows everything.
func (p placement) rule(f form) string {
	section, preposition := p.direction()
	var fields []string
	if f.peers != "" {
		fields = append(fields, strings.ReplaceAll(f.peers, "@", preposition))
	}
	if p.ports {
		fields = append(fields, toPort(portA))
	}
	entries := fmt.Sprintf(`%q: [{%s}]`, section, strings.Join(fields, ","))
	if p.deny {
		entries = fmt.Sprintf(`"%s": [{"%sEntities": ["all"]}], "%[1]sDeny": [{%[3]s}]`, section, preposition, strings.Join(fields, ","))
	}
	return fmt.Sprintf(`{"endpointSelector": {"matchLabels": {"netreap:nomad.task_group_id": %q}}, %s}`, p, entries)
}
