# What `netreap policy` and `netreap confirm` may do in Consul: for CI, or a person.
#
#   consul acl policy create -name netreap-author -rules @consul-author.hcl

key_prefix "netreap/" { policy = "read" }
key_prefix "netreap/policies/v1/" { policy = "write" }
key_prefix "netreap/history/v1/" { policy = "write" }
key_prefix "netreap/confirm/v1/" { policy = "write" }
key_prefix "netreap.io/policy" { policy = "write" }
key_prefix "cilium/state/" { policy = "read" }
