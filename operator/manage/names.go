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

// inJob is the error for a policy that is in a job's meta, and so in no store. Its value is the policy's name.
type inJob string

func (name inJob) Error() string {
	return fmt.Sprintf("the policy %q is in the meta of its job: use `nomad job history -p`, `nomad job run` and `nomad job revert`", string(name))
}

// holderOf opens the store that has the named policies, and returns their names in that store. It takes names as the commands
// print them, such as "nomad:shop/lockdown". If the policy store has or once had a policy of exactly that name, that one is meant.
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
		// Later readings, such as the count of map entries, must see these variables. For a single key
		// the location stays, since they must still see the policies under the usual prefix.
		if holder.kind == variables.Kind {
			c.policies = holder
		}
		policies, err := c.policiesAt(ctx, c.besideAgent(ctx, holder), "--policy-store")
		return policies, names, err
	}
	policies, err := c.Policies(ctx)
	return policies, names, err
}

// locate splits a printed name into the place that it names and the policy's name there.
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

// has says whether the policy store has, or once had, a policy of exactly that name. It is false for Nomad Variables.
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
