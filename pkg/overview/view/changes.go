package view

import (
	"context"

	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/policy/changelog"
	"github.com/netreap/netreap/pkg/store"
)

// mostTouched is how many policies of one change are named.
const mostTouched = 20

// Changes is what `netreap policy log` shows, with each policy named as the nodes print it.
type Changes struct {
	Changes  []changelog.Entry `json:"changes"`
	Warnings []string          `json:"warnings"`
}

// Changes reads the log of changes, the newest first.
func (c Cluster) Changes(ctx context.Context) (Changes, error) {
	all := Changes{[]changelog.Entry{}, []string{}}
	entries, err := catalog.Logs{
		Own: &c.Own, Open: c.policiesIn, Seen: func() (changelog.Ring, error) { return c.Seen, nil },
		Warn: func(subject string, warnings ...string) {
			for _, warning := range warnings {
				all.Warnings = append(all.Warnings, subject+": "+warning)
			}
		},
	}.Read(ctx)
	for _, e := range entries {
		named := e.Policies[:min(len(e.Policies), mostTouched)]
		for i, touch := range named {
			named[i].Name = c.printedName(e.Place, touch.Name)
		}
		e.Policies, e.More = append([]changelog.Touch{}, named...), e.More+len(e.Policies)-len(named)
		all.Changes = append(all.Changes, e)
	}
	return all, err
}

func (c Cluster) printedName(place changelog.Place, name string) string {
	switch {
	case place.Namespace != "":
		return ledger.VariableID(place.Namespace, name)
	case place.Prefix == "":
		return name
	case place.Prefix == c.Own.Prefix:
		id, _ := ledger.PrefixSource(place.Prefix).Identify(store.Entry{Key: place.Prefix + name})
		return id
	}
	return policy.SingleKeyPrefix + place.Prefix + name
}
