{{- $secrets := dict "etcd" .Values.etcd.tlsSecret "nomad-tls" .Values.nomad.tlsSecret "nomad-token" .Values.nomad.tokenSecret -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "netreap.name" . }}
  labels: {{- include "netreap.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "netreap.labels" . | nindent 6 }}
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels: {{- include "netreap.labels" . | nindent 8 }}
        app.kubernetes.io/component: operator
      annotations: {{ merge (dict "checksum/etcd" (include "netreap.etcd" . | sha256sum)) .Values.podAnnotations | toJson }}
    spec:
      {{- include "netreap.pod" . | nindent 6 }}
      containers:
        - name: netreap
          {{- include "netreap.container" . | nindent 10 }}
          args:
            - --role=cluster
            {{- include "netreap.storeArgs" . | nindent 12 }}
            - --metrics-address=:{{ .Values.metricsPort }}
            {{- if .Values.nomad.tokenSecret }}
            - --nomad-token-file=/etc/netreap/nomad-token/token
            {{- end }}
            {{- range .Values.args }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NOMAD_ADDR, value: {{ quote .Values.nomad.address }}}
            {{- if .Values.nomad.tlsSecret }}
            - {name: NOMAD_CACERT, value: /etc/netreap/nomad-tls/ca.crt}
            - {name: NOMAD_CLIENT_CERT, value: /etc/netreap/nomad-tls/tls.crt}
            - {name: NOMAD_CLIENT_KEY, value: /etc/netreap/nomad-tls/tls.key}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.metricsPort }}}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          # Whole directories, so that a renewed Secret reaches the running process.
          volumeMounts:
            - {name: config, mountPath: /etc/netreap/config, readOnly: true}
            {{- range $name, $secret := $secrets }}{{ if $secret }}
            - {name: {{ $name }}, mountPath: /etc/netreap/{{ $name }}, readOnly: true}
            {{- end }}{{ end }}
      volumes:
        - name: config
          configMap: {name: {{ include "netreap.name" . }}}
        {{- range $name, $secret := $secrets }}{{ if $secret }}
        - name: {{ $name }}
          secret: {secretName: {{ quote $secret }}}
        {{- end }}{{ end }}
