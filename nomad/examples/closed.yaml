# Closes the job shop to everyone: the entry {} allows nothing.
endpointSelector:
  matchLabels:
    netreap:nomad.namespace: default
    netreap:nomad.job_id: shop
ingress:
  - {}
