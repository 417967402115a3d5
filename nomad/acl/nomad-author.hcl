# The Nomad ACL policy of a team that writes the policies of its own namespace:
#
#   nomad acl policy apply shop-network nomad-author.hcl

namespace "shop" {
  # With read-job, commands also know the jobs that are between runs.
  capabilities = ["list-jobs", "read-job"]

  variables {
    path "netreap/policies/v1/*" {
      capabilities = ["list", "read", "write", "destroy"]
    }

    # History, the log, and the question that --wait puts to the leader.
    path "netreap/history/v1/*" {
      capabilities = ["list", "read", "write", "destroy"]
    }
  }
}
