# What netreap may do in Nomad. Bind it to each job's workload identity:
#
#   nomad acl policy apply -namespace default -job netreap netreap nomad.hcl
#   nomad acl policy apply -namespace default -job netreap-cluster netreap-cluster nomad.hcl

namespace "*" {
  # read-job lets netreap read each allocation and its job's meta. alloc-lifecycle lets it stop any
  # allocation, so that Nomad replaces one that has lost its network. Without it, netreap only reports those.
  capabilities = ["read-job", "alloc-lifecycle"]

  # Only for --nomad-variables.
  variables {
    path "netreap/policies/v1/*" {
      capabilities = ["list", "read"]
    }

    # To tell a deletion by `netreap policy` from a loss.
    path "netreap/history/v1/*" {
      capabilities = ["read"]
    }

    # To tell a team that has only a Nomad token what the nodes enforce.
    path "netreap/history/v1/status-ask" {
      capabilities = ["list", "read"]
    }
    path "netreap/history/v1/status-answer" {
      capabilities = ["write"]
    }
  }
}

# The leader asks whether a silent node still exists, and with --services which nodes are down.
# A node reads its own labels, for nodeSelector.
node {
  policy = "read"
}
