# Every workload may reach DNS, on its own host or outside the cluster. The rule
# closes nothing, so it needs Cilium 1.16 or later.
- endpointSelector:
    matchExpressions:
      - key: netreap:nomad.job_id
        operator: Exists
  enableDefaultDeny:
    egress: false
  egress:
    - toEntities: [host, world]
      toPorts:
        - ports:
            - port: "53"
              protocol: ANY
