// Package service describes services and their instances, and how the kvstore holds them.
// The JSON is a stored format.
package service

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/netreap/netreap/pkg/workload"
)

// Domain ends the name of every service.
const Domain = "service.nomad"

// Name identifies a service. Both parts are DNS labels in lower case.
type Name struct {
	Namespace string `json:"namespace"`
	Service   string `json:"name"`
}

// NewName takes the names that Nomad has, or says why DNS cannot hold them.
func NewName(namespace, service string) (Name, error) {
	key, valid := workload.ServiceKey(service)
	switch {
	case !IsLabel(namespace):
		// DNS cannot tell "Shop" from "shop", and one team must not stand in for another.
		return Name{}, fmt.Errorf("the namespace %.80q is no DNS label in lower case: use up to 63 of a-z, 0-9 and inner hyphens", namespace)
	case strings.Contains(service, "${"):
		return Name{}, fmt.Errorf("the name %.80q has a variable that netreap cannot fill in: use those of the job, its meta and the allocation", service)
	case !valid:
		return Name{}, fmt.Errorf("the name %.80q is no DNS label: use up to 63 letters, digits and inner hyphens", service)
	}
	return Name{namespace, strings.TrimPrefix(key, workload.KeyServicePrefix)}, nil
}

// IsLabel says whether text is a DNS label in lower case.
func IsLabel(text string) bool { return len(validation.IsDNS1123Label(text)) == 0 }

// ParseName reads NAME.NAMESPACE.service.nomad, in any case.
func ParseName(text string) (Name, bool) {
	front, found := strings.CutSuffix(strings.TrimSuffix(strings.ToLower(text), "."), "."+Domain)
	service, namespace, _ := strings.Cut(front, ".")
	return Name{namespace, service}, found && IsLabel(service) && IsLabel(namespace)
}

// String is its full name in DNS.
func (n Name) String() string { return n.Service + "." + n.Namespace + "." + Domain }

// Compare orders by namespace, and then by name.
func (n Name) Compare(other Name) int {
	return cmp.Or(strings.Compare(n.Namespace, other.Namespace), strings.Compare(n.Service, other.Service))
}
