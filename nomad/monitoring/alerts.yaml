# Prometheus rules for netreap. NetreapDown expects the scrape job to be named "netreap".
groups:
  - name: netreap
    rules:
      - alert: NetreapDown
        expr: up{job="netreap"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The operator at {{ $labels.instance }} does not answer"
          description: "Its node keeps enforcing, and gets no new labels or policies. See `nomad job status netreap`."
      - alert: NetreapNotReady
        expr: netreap_ready == 0 unless ignoring (kind) netreap_faults > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The operator at {{ $labels.instance }} is not ready"
          description: "New allocations there have no network. Run `netreap doctor` on the node."
      - alert: NetreapFault
        expr: (netreap_faults > 0) * ignoring (cause, remedy) group_left (cause, remedy) netreap_fault_info
        labels: {severity: critical}
        annotations:
          summary: "Packets at {{ $labels.instance }} may disagree with the policies: {{ $labels.cause }}"
          description: "The remedy: {{ $labels.remedy }}. `netreap status` on the node has the details."
      - alert: NetreapEndpointsUnlabelled
        expr: netreap_label_lag_seconds > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "An endpoint at {{ $labels.instance }} has waited {{ $value | humanizeDuration }} for its labels"
          description: "`netreap status` on the node names the allocation and the cause."
      - alert: NetreapServices
        expr: netreap_service_problems > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Calls by name from the node of {{ $labels.instance }} may fail"
          description: "`netreap service list` and `netreap doctor` give the cause and the remedy."
      - alert: NetreapNotRecording
        expr: netreap_flows_recording == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The node of {{ $labels.instance }} does not record its connections"
          description: "`netreap doctor` gives the cause and the remedy."
      - alert: NetreapPolicyLag
        expr: netreap_policy_lag_seconds > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A policy change has waited {{ $value | humanizeDuration }} at {{ $labels.instance }}"
          description: "Run `netreap doctor` on the node."
      - alert: NetreapPolicyRefused
        expr: max(netreap_policies_refused) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} stored policies are not enforced as written"
          description: "`netreap policy status` gives the reasons."
      - alert: NetreapNoLeader
        expr: sum by (cluster_name) (netreap_leader{cluster_name!=""}) == 0 unless on () netreap_faults{kind="store-full"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No operator leads cluster {{ $labels.cluster_name }}"
          description: "There is no heartbeat, no housekeeping, and no mirror of Nomad Variables."
      - alert: NetreapRemovalsHeld
        expr: max by (kind) (netreap_removals_held) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A guard holds the removal of {{ $value }} {{ $labels.kind }}"
          description: "Look with `netreap confirm --dry-run`."
      - alert: NetreapComponentFailing
        expr: netreap_component_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} is failing at {{ $labels.instance }}"
          description: "Run `netreap doctor` on the node."
      - alert: NetreapFinding
        expr: netreap_findings{check!~"policy-selects-nothing|policy-refused|removals-held|store-full"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The operator at {{ $labels.instance }} finds {{ $labels.check }}"
          description: "`netreap doctor` on the node gives the fix."
