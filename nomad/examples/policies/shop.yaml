# Only the job customer may reach the shop's web servers, and only on their port.
- endpointSelector:
    matchLabels:
      netreap:nomad.namespace: default
      netreap:nomad.job_id: shop
  ingress:
    - fromEndpoints:
        - matchLabels:
            netreap:nomad.namespace: default
            netreap:nomad.job_id: customer
      toPorts:
        - ports:
            - port: "8080"
              protocol: TCP
