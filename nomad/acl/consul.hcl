# What the operator may do in Consul. Give it the token in CONSUL_HTTP_TOKEN_FILE.
#
#   consul acl policy create -name netreap -rules @consul.hcl

# Policies, and the record of who deleted one.
key_prefix "netreap/policies/v1/" { policy = "read" }
key_prefix "netreap.io/policy" { policy = "read" }
key_prefix "netreap/history/v1/" { policy = "read" }

# With --services, for jobs whose services have the provider consul: the results of their checks.
service_prefix "" { policy = "read" }

# The rest is needed only while Consul is the agents' kvstore (Cilium 1.15).

# Leases and the election.
session_prefix "" { policy = "write" }
key_prefix "service/netreaper/leader/" { policy = "write" }

# Reports, registrations, address ranges, released removals and the mirror of Nomad Variables.
key_prefix "netreap/status/v1/" { policy = "write" }
key_prefix "netreap/leader/v1/" { policy = "write" }
key_prefix "netreap/nodes/v1/" { policy = "write" }
key_prefix "netreap/ipam/v1/" { policy = "write" }
key_prefix "netreap/confirm/v1/" { policy = "write" }
key_prefix "netreap/variables/v1/" { policy = "write" }

# With --flows, the recorded connections.
key_prefix "netreap/flows/v1/" { policy = "write" }

# With --job-policies, the rules that jobs have in their meta.
key_prefix "netreap/jobs/v1/" { policy = "write" }

# The keys that cilium-operator keeps on Kubernetes.
key "cilium/.heartbeat" { policy = "write" }
key_prefix "cilium/cluster-config/" { policy = "write" }
key_prefix "cilium/state/nodes/v1/" { policy = "write" }
key_prefix "cilium/state/identities/v1/" { policy = "write" }
