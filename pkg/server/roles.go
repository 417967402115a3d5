package server

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/server/enrol"
)

const (
	rootUser   = "root"
	leaderUser = "netreap-cluster"
)

// Right lets an etcd role read, or also write, the keys under a prefix.
type Right struct {
	Role   string
	Write  bool
	Prefix string
}

// Rights are those that nomad/acl/etcd.sh grants.
func Rights(c keys.Cluster) (all []Right) {
	grant := func(role string, write bool, prefixes ...string) {
		for _, prefix := range prefixes {
			all = append(all, Right{role, write, prefix})
		}
	}
	policies, leader := keys.Folder(keys.Policies), "netreap/leader/v1/"+string(c)+"/"
	grant("cilium-agent", true, "cilium/")
	grant("netreap-node", false, policies, keys.SinglePolicy, keys.Histories, c.Mirror(), c.Confirmations(), leader, c.Services(), c.Flows())
	grant("netreap-node", true, c.Reports(), c.Nodes(), c.Ranges(), c.JobPolicies(),
		c.Services()+"instances/", c.Services()+"resolvers/", c.Services()+"nodes/", c.Flows()+"nodes/")
	grant(leaderUser, false, policies, keys.SinglePolicy, keys.Histories, c.Reports(), c.JobPolicies())
	grant(leaderUser, true, keys.Folder(c.Election()), leader, c.Nodes(), c.Ranges(), c.Confirmations(), c.Mirror(), c.Services(), c.Flows(),
		"cilium/.heartbeat", c.Config(), c.NodeEntries(), "cilium/state/identities/v1/")
	grant("netreap-author", false, "netreap/", keys.SinglePolicy, "cilium/state/")
	grant("netreap-author", true, policies, keys.Histories, c.Confirmations())
	return all
}

func rolesOf(role enrol.Role, cluster enrol.Cluster) []string {
	switch {
	case role == enrol.Author:
		return []string{"netreap-author"}
	case cluster.Lead:
		return []string{"cilium-agent", "netreap-node"}
	}
	return []string{"cilium-agent", "netreap-node", leaderUser}
}

// secure turns authentication on, and adds the rights that a newer release needs. It writes nothing if all is there.
func (a *Admin) secure(ctx context.Context) error {
	held := map[string][]*authpb.Permission{}
	for _, right := range append(Rights(keys.Cluster(a.Cluster.Name)), Right{rootUser, true, "netreap/"}) {
		if _, read := held[right.Role]; !read {
			role, err := a.etcd.RoleGet(ctx, right.Role)
			if held[right.Role] = nil; errors.Is(err, rpctypes.ErrRoleNotFound) {
				_, err = a.etcd.RoleAdd(ctx, right.Role)
			} else if err == nil {
				held[right.Role] = role.Perm
			}
			if err != nil {
				return fmt.Errorf("the role %s: %w", right.Role, err)
			}
		}
		kind := clientv3.PermRead
		if right.Write {
			kind = clientv3.PermReadWrite
		}
		// The role root has every right without a grant. It is listed only so that it is created.
		if right.Role == rootUser || slices.ContainsFunc(held[right.Role], func(p *authpb.Permission) bool { return string(p.Key) == right.Prefix && p.PermType == kind }) {
			continue
		}
		if _, err := a.etcd.RoleGrantPermission(ctx, right.Role, right.Prefix, clientv3.GetPrefixRangeEnd(right.Prefix), clientv3.PermissionType(kind)); err != nil {
			return fmt.Errorf("the role %s: %w", right.Role, err)
		}
	}
	if err := errors.Join(a.addUser(ctx, rootUser, rootUser), a.addUser(ctx, leaderUser, leaderUser)); err != nil {
		return err
	}
	status, err := a.etcd.AuthStatus(ctx)
	if err == nil && !status.Enabled {
		_, err = a.etcd.AuthEnable(ctx)
	}
	return err
}

// addUser sees that a user exists and has those roles. A new one gets no password, so only a certificate can log in as it.
func (a *Admin) addUser(ctx context.Context, name string, roles ...string) error {
	user, err := a.etcd.UserGet(ctx, name)
	if errors.Is(err, rpctypes.ErrUserNotFound) {
		user = &clientv3.AuthUserGetResponse{}
		if _, err = a.etcd.UserAddWithOptions(ctx, name, "", &clientv3.UserAddOptions{NoPassword: true}); errors.Is(err, rpctypes.ErrUserAlreadyExist) {
			err = nil
		}
	}
	for i := 0; i < len(roles) && err == nil; i++ {
		if !slices.Contains(user.Roles, roles[i]) {
			_, err = a.etcd.UserGrantRole(ctx, name, roles[i])
		}
	}
	return err
}
