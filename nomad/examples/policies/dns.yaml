# Every workload may reach DNS: netreap's resolver on its own node, those that stand in for it on
# other nodes, and servers outside the cluster. With enableDefaultDeny off, which needs Cilium 1.16,
# the rule closes no other egress.
- endpointSelector:
    matchExpressions:
      - key: netreap:nomad.job_id
        operator: Exists
  enableDefaultDeny:
    egress: false
  egress:
    - toEntities: [host, remote-node, world]
      toPorts:
        - ports:
            - port: "53"
              protocol: ANY
