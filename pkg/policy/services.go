package policy

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/netreap/netreap/pkg/workload"
)

const serviceKeyPrefix = workload.SourceNetreap + ":" + workload.KeyServicePrefix

func (n ServiceName) validate() error {
	if _, valid := workload.ServiceKey(n.Name); !valid {
		return fmt.Errorf("serviceName %q is no name of a service: use 1 to 63 letters, digits or '-', and give the namespace apart", n.Name)
	}
	if len(validation.IsValidLabelValue(n.Namespace)) > 0 {
		return fmt.Errorf("no selector can name namespace %q: use at most 63 letters, digits or '-', with a letter or digit at each end", n.Namespace)
	}
	return nil
}

// withServicesSelected replaces each list of named services by selectors of those services' workloads.
// The agent judges a connection after it has chosen the instance, so its rules must name that.
func (r Rule) withServicesSelected() Rule {
	hasServices := func(e Entry) bool { return len(e.ToServices) > 0 }
	if !slices.ContainsFunc(r.Egress, hasServices) && !slices.ContainsFunc(r.EgressDeny, hasServices) {
		return r
	}
	return r.edited(func(_ section, e *Entry) {
		if !hasServices(*e) || slices.ContainsFunc(e.ToServices, func(s Service) bool { return s.Name == nil || s.Selector != nil }) {
			return
		}
		for _, service := range e.ToServices {
			key, _ := workload.ServiceKey(service.Name.Name)
			labels := map[string]string{workload.SourceNetreap + ":" + key: workload.ServiceLabelValue}
			if service.Name.Namespace != "" {
				labels[NamespaceKey] = service.Name.Namespace
			}
			e.ToEndpoints = append(slices.Clip(e.ToEndpoints), Selector{MatchLabels: labels})
		}
		e.ToServices = nil
	})
}

// refusesServices refuses selectors of a service's label when no workload gets
// such labels, since the rule would silently match nothing.
func (a Agent) refusesServices(selectors ...Selector) string {
	if !a.NoServices {
		return ""
	}
	for _, selector := range selectors {
		if slices.ContainsFunc(selector.Terms(), func(term Expression) bool { return strings.HasPrefix(term.Key, serviceKeyPrefix) }) {
			return "toServices, or a selector of a service's label, needs the operator's flag --services, which is off"
		}
	}
	return ""
}

// SelectsServices says whether some selector uses the label of a service. It is false
// for rules that the newest agent refuses for another reason.
func (rs Rules) SelectsServices() bool {
	without := Newest()
	without.NoServices = true
	return rs.Check(without) != nil && rs.Check(Newest()) == nil
}
