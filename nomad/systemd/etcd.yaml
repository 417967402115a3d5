# /etc/cilium/etcd.yaml: how the agent and the operator on a client reach etcd.
# The certificate's common name is the etcd user, netreap-node.
endpoints:
  - https://192.0.2.1:2379
  - https://192.0.2.2:2379
  - https://192.0.2.3:2379
trusted-ca-file: /etc/cilium/ca.pem
cert-file: /etc/cilium/client.pem
key-file: /etc/cilium/client-key.pem
