package variables

import (
	"context"
	"log/slog"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/policy/mirror"
)

// notices logs what needs a person, once for as long as it lasts.
type notices struct {
	log  *slog.Logger
	last map[notice]bool
}

type notice struct{ message, namespace, subject string }

func (n *notices) update(round mirror.Round, plan mirror.Plan, journals map[string]journal) {
	current := map[notice]bool{}
	say := func(level slog.Level, message, namespace, key, subject string) {
		it := notice{message, namespace, subject}
		if current[it] = true; !n.last[it] {
			n.log.Log(context.Background(), level, message, "namespace", namespace, key, subject)
		}
	}
	for _, v := range round.Lost {
		say(slog.LevelError, "Nomad has lost a variable with its state. Its policy stays in force until it is written again", v.Namespace, "path", v.Path())
	}
	const remedy = ". Changes that it may be part of wait until the token has list and read on it"
	for name, namespace := range round.Namespaces {
		for _, v := range namespace.Variables {
			switch v.Found {
			case mirror.Denied:
				say(slog.LevelError, "The token may list a variable but not read it"+remedy, name, "path", v.Path())
			case mirror.Hidden:
				say(slog.LevelError, "A variable is hidden from the token; its policy stays in force"+remedy, name, "path", v.Path())
			}
		}
	}
	for name, j := range journals {
		if j.denied {
			say(slog.LevelWarn, "The token may not read the journal of changes, so nodes may see part of a change. Give it read on this path",
				name, "path", change.VariablesKey(keys.Folder(keys.Policies)))
		}
	}
	for name, changes := range plan.Stalled {
		for _, c := range changes {
			say(slog.LevelWarn, "A change has stopped half way, and none of it is mirrored. Run its command again", name, "change", c.String())
		}
	}
	n.last = current
}
