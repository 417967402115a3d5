package workload

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
)

// KeyServicePrefix and a service's name in lower case are the key of the label that each workload with that service has.
// Its source is SourceNetreap, and its value is ServiceLabelValue.
const (
	KeyServicePrefix  = "service.nomad/"
	ServiceLabelValue = "true"
)

// Service is a service block.
type Service struct {
	Name, PortLabel, AddressMode string
	Checks                       []Check
	// Provider is "nomad", or else it is Consul.
	Provider string `json:",omitempty"`
	// Address is advertised in place of the node's, if it is set.
	Address string `json:",omitempty"`
	// TaskName is empty for a group's service.
	TaskName string      `json:",omitempty"`
	Meta     ServiceMeta `json:",omitzero"`
}

// ServiceMeta is the part of a service's meta that netreap reads.
type ServiceMeta struct {
	Port string `json:"netreap.port,omitempty"`
	// PlainPort means the same. HCL and Consul both refuse a dot in the key of a service's meta.
	PlainPort string `json:"netreap_port,omitempty"`
}

// Check is a check block.
type Check struct {
	Type, PortLabel, AddressMode string
	Name                         string        `json:",omitempty"`
	Interval                     time.Duration `json:",omitempty"`
}

// InConsul says whether Consul runs the service's checks.
func (s Service) InConsul() bool { return s.Provider != "nomad" }

// services lists those of the group and its tasks, with the names that Nomad gives by default.
func (j Job) services(g Group) []Service {
	all := slices.Clone(g.Services)
	for i := range all {
		all[i].Name = cmp.Or(all[i].Name, j.baseName(g, ""))
	}
	for _, task := range g.Tasks {
		for _, service := range task.Services {
			service.Name, service.TaskName = cmp.Or(service.Name, j.baseName(g, task.Name)), task.Name
			all = append(all, service)
		}
	}
	return all
}

func (j Job) name() string { return cmp.Or(j.Name, j.ID) }

func (j Job) baseName(g Group, task string) string {
	return strings.TrimSuffix(j.name()+"-"+g.Name+"-"+task, "-")
}

// Placement names one allocation of a group, for the variables that differ between them. It is empty for a job that does not run.
type Placement struct{ ID, Name string }

var variable = regexp.MustCompile(`\$\{[^}]*\}`)

// Services lists those of a group and its tasks, with Nomad's variables filled in.
// A variable that depends on the node, or on a task's environment, stays as it is written.
func (j Job) Services(group string, at Placement) []Service {
	g := j.group(group)
	all := j.services(g)
	for i := range all {
		s := &all[i]
		expand := func(text string) string {
			if !strings.Contains(text, "${") {
				return text
			}
			return variable.ReplaceAllStringFunc(text, func(written string) string {
				return cmp.Or(j.variable(written[2:len(written)-1], g, s.TaskName, at), written)
			})
		}
		s.Name, s.PortLabel, s.Address = expand(s.Name), expand(s.PortLabel), expand(s.Address)
		s.Meta = ServiceMeta{expand(s.Meta.Port), expand(s.Meta.PlainPort)}
		s.Checks = slices.Clone(s.Checks)
		for c := range s.Checks {
			s.Checks[c].Name = expand(s.Checks[c].Name)
		}
	}
	return all
}

// WithPorts fills in the variables for an allocation's ports, in the address and the meta.
func (s Service) WithPorts(chosen []Port) Service {
	if !strings.Contains(s.Address+s.Meta.Port+s.Meta.PlainPort, "${") {
		return s
	}
	var pairs []string
	for _, p := range chosen {
		outer, inner := strconv.Itoa(p.Value), strconv.Itoa(cmp.Or(max(0, p.To), p.Value))
		for name, value := range map[string]string{"IP": p.HostIP, "HOST_IP": p.HostIP, "HOST_PORT": outer, "PORT": inner, "ALLOC_PORT": inner} {
			for _, label := range []string{p.Label, strings.ReplaceAll(p.Label, "-", "_")} {
				pairs = append(pairs, "${NOMAD_"+name+"_"+label+"}", value)
			}
		}
	}
	fill := strings.NewReplacer(pairs...).Replace
	s.Address, s.Meta = fill(s.Address), ServiceMeta{fill(s.Meta.Port), fill(s.Meta.PlainPort)}
	return s
}

// variable is empty if its value is not known.
func (j Job) variable(name string, g Group, task string, at Placement) string {
	if key, isMeta := strings.CutPrefix(name, "NOMAD_META_"); isMeta {
		var ofTask map[string]string
		if i := slices.IndexFunc(g.Tasks, func(t Task) bool { return task != "" && t.Name == task }); i >= 0 {
			ofTask = g.Tasks[i].Meta
		}
		return cmp.Or(metaValue(ofTask, key), metaValue(g.Meta, key), metaValue(j.Meta, key))
	}
	switch name {
	case "JOB", "NOMAD_JOB_NAME":
		return j.name()
	case "TASKGROUP", "NOMAD_GROUP_NAME":
		return g.Name
	case "TASK", "NOMAD_TASK_NAME":
		return task
	case "BASE":
		return j.baseName(g, task)
	case "NOMAD_JOB_ID":
		return j.ID
	case "NOMAD_JOB_PARENT_ID":
		return j.ParentID
	case "NOMAD_NAMESPACE":
		return j.Namespace
	case "NOMAD_ALLOC_ID":
		return at.ID
	case "NOMAD_SHORT_ALLOC_ID":
		return at.ID[:min(len(at.ID), 8)]
	case "NOMAD_ALLOC_INDEX":
		return strings.TrimSuffix(at.Name[strings.LastIndex(at.Name, "[")+1:], "]")
	}
	return ""
}

// metaValue finds an entry as Nomad's environment has it: by its key, and by that in upper case.
// Keys are tried in order, so that two which differ only in case always give the same labels.
func metaValue(meta map[string]string, key string) string {
	value := meta[key]
	for _, written := range slices.Sorted(maps.Keys(meta)) {
		if value == "" && strings.ToUpper(written) == key {
			value = meta[written]
		}
	}
	return value
}

// ServiceKey is the key of the label for a service. It is false for a name that DNS cannot hold.
func ServiceKey(name string) (string, bool) {
	name = strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, name)
	return KeyServicePrefix + name, len(validation.IsDNS1123Label(name)) == 0
}

// ServiceKeys are the keys of a group's labels for its services, sorted.
func (j Job) ServiceKeys(group string, at Placement) (keys []string) {
	for _, service := range j.Services(group, at) {
		if key, valid := ServiceKey(service.Name); valid {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// Port finds the port that a service's label names among an allocation's. A number stands for a port inside the allocation.
func (s Service) Port(chosen []MappedPort) MappedPort {
	if at := slices.IndexFunc(chosen, func(m MappedPort) bool { return m.Label == s.PortLabel }); at >= 0 {
		return chosen[at]
	}
	return MappedPort{To: parsePort(s.PortLabel)}
}

// OwnPort is the port that the meta asks the service's address to answer on, or 0. It is false if that is no port.
func (s Service) OwnPort() (uint16, bool) {
	text := cmp.Or(s.Meta.Port, s.Meta.PlainPort)
	return parsePort(text), text == "" || parsePort(text) != 0
}

// AdvertisesOwnAddress says whether its address_mode means the allocation's address, and not the node's.
func (s Service) AdvertisesOwnAddress() bool { return ownAddress(s.AddressMode) }

// MainTasks names the tasks of a group that have no lifecycle block.
func (j Job) MainTasks(group string) (names []string) {
	for _, task := range j.group(group).Tasks {
		if task.Lifecycle == nil {
			names = append(names, task.Name)
		}
	}
	return names
}

// ServiceLabel is the label of each workload that has a service of that name.
func ServiceLabel(name string) string {
	key, _ := ServiceKey(name)
	return format(SourceNetreap, key, ServiceLabelValue)
}
