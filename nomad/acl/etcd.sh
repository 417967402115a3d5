#!/bin/sh
# Creates etcd's roles and users for one Cilium cluster, and turns authentication
# on. It is safe to run again. A user has no password: it is the common name of
# a client certificate. Run it with ETCDCTL_ENDPOINTS, ETCDCTL_CACERT, and the
# ETCDCTL_CERT and ETCDCTL_KEY of the user root.
#
#   etcd.sh CLUSTER all    any client may lead: for the system job by itself
#   etcd.sh CLUSTER node   no client may: for the system job with --role node, beside the job netreap-cluster
set -eu

case "$#:${2-}" in
2:all | 2:node) cluster=$1 clients=$2 ;;
*) echo "usage: $0 CLUSTER all|node" >&2 && exit 2 ;;
esac

# grant ROLE RIGHT PREFIX...
grant() {
	role=$1 right=$2
	shift 2
	etcdctl role list | grep -qx "$role" || etcdctl role add "$role"
	for prefix; do etcdctl role grant-permission "$role" "$right" "$prefix" --prefix; done
}

# user NAME ROLE...
user() {
	name=$1
	shift
	etcdctl user list | grep -qx "$name" || etcdctl user add "$name" --no-password
	for role; do etcdctl user grant-role "$name" "$role"; done
}

grant cilium-agent readwrite cilium/

grant netreap-node read netreap/policies/v1/ netreap.io/policy netreap/history/v1/ \
	"netreap/variables/v1/$cluster/" "netreap/confirm/v1/$cluster/" "netreap/leader/v1/$cluster/"
grant netreap-node readwrite "netreap/status/v1/$cluster/" "netreap/nodes/v1/$cluster/" "netreap/ipam/v1/$cluster/" "netreap/jobs/v1/$cluster/"
services=netreap/services/v1/$cluster
grant netreap-node read "$services/"
grant netreap-node readwrite "$services/instances/" "$services/resolvers/" "$services/nodes/"
flows=netreap/flows/v1/$cluster
grant netreap-node read "$flows/"
grant netreap-node readwrite "$flows/nodes/"

grant netreap-cluster read netreap/policies/v1/ netreap.io/policy netreap/history/v1/ \
	"netreap/status/v1/$cluster/" "netreap/jobs/v1/$cluster/"
grant netreap-cluster readwrite "service/netreaper/leader/$cluster/" "netreap/leader/v1/$cluster/" \
	"netreap/nodes/v1/$cluster/" "netreap/ipam/v1/$cluster/" "netreap/confirm/v1/$cluster/" "netreap/variables/v1/$cluster/" \
	"$services/" "$flows/" cilium/.heartbeat "cilium/cluster-config/$cluster" "cilium/state/nodes/v1/$cluster/" cilium/state/identities/v1/

grant netreap-author read netreap/ netreap.io/policy cilium/state/
grant netreap-author readwrite netreap/policies/v1/ netreap/history/v1/ "netreap/confirm/v1/$cluster/"

# The agent and the operator on a client share a certificate: both run as root there.
user netreap-node cilium-agent netreap-node
if [ "$clients" = all ]; then
	user netreap-node netreap-cluster
elif etcdctl user get netreap-node | grep -qw netreap-cluster; then
	etcdctl user revoke-role netreap-node netreap-cluster
fi
user netreap-cluster netreap-cluster
user netreap-author netreap-author

grant root readwrite
user root root
etcdctl auth enable
