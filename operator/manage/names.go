package manage

import (
	"context"
	"fmt"
	"path"
	"strings"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/operator/offline"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/policy/jobpolicy"
	"github.com/netreap/netreap/pkg/store/variables"
)

// PolicyFiles returns the path of each policy in files and folders, by the name that apply would give it.
func PolicyFiles(paths []string) (map[string]string, error) { return offline.PolicyFiles(paths, "") }

// inJob is the name of a policy that is in no store.
type inJob string

func (name inJob) Error() string {
	return fmt.Sprintf("the policy %q is in the meta of its job: use `nomad job history -p`, `nomad job run` and `nomad job revert`", string(name))
}

// holderOf opens the store that has the policies, and gives their names there. It takes them as any command prints them,
// such as "nomad:shop/lockdown". A name that the policy store has, or has had, means that policy whatever it looks like.
func (c *Connection) holderOf(ctx context.Context, printed ...string) (*Policies, []string, error) {
	var holder location
	names := make([]string, len(printed))
	for i, name := range printed {
		at, bare := c.locate(name)
		if isJobs := strings.HasPrefix(name, jobpolicy.NamePrefix); (bare != name || isJobs) && c.has(ctx, name) {
			at, bare = c.policies, name
		} else if isJobs {
			return nil, nil, inJob(name)
		}
		if i > 0 && at != holder {
			return nil, nil, cli.Usagef("%q and %q are kept in different places: name them in a command each", printed[0], name)
		}
		holder, names[i] = at, bare
	}
	if len(printed) > 0 && holder != c.policies {
		// What follows, such as the count of map entries, reads the usual sources.
		if holder.kind == variables.Kind {
			c.policies = holder
		}
		policies, err := c.policiesAt(ctx, c.besideAgent(ctx, holder), "--policy-store")
		return policies, names, err
	}
	policies, err := c.Policies(ctx)
	return policies, names, err
}

func (c *Connection) locate(printed string) (at location, name string) {
	at = c.policies
	id := ledger.ParseID(printed)
	if id.Key != "" && at.kind == variables.Kind || id.Namespace != "" && at.kind != variables.Kind {
		at.kind, at.options, at.namespace = "", "", ""
	}
	switch {
	case id.Namespace != "":
		at.kind, at.namespace = variables.Kind, id.Namespace
	case id.Key != "":
		at.prefix, id.Name = path.Split(id.Key)
	}
	return at, id.Name
}

func (c *Connection) has(ctx context.Context, name string) bool {
	policies, err := c.Policies(ctx)
	if err == nil && !policies.IsVariables() {
		_, err = policies.Past(ctx, name)
		return err == nil
	}
	return false
}

// TeamNamespace is the --namespace to which policies are confined, or empty.
func (c *Connection) TeamNamespace() string {
	if c.policies.namespace == c.adminNamespace {
		return ""
	}
	return c.policies.namespace
}
