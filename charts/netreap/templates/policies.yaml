{{- if .Values.policies -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "netreap.name" . }}-policies
  labels: {{- include "netreap.labels" . | nindent 4 }}
# A key may not hold a slash, so the keys are hashes, and the volume restores the names.
data:
  {{- range $name, $policy := .Values.policies }}
  {{ sha1sum $name | quote }}: {{ kindIs "string" $policy | ternary $policy (toYaml $policy) | toJson }}
  {{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "netreap.name" . }}-apply
  labels: {{- include "netreap.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: 1
  template:
    metadata:
      labels: {{- include "netreap.labels" . | nindent 8 }}
        app.kubernetes.io/component: apply
    spec:
      {{- include "netreap.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: apply
          {{- include "netreap.container" . | nindent 10 }}
          args:
            - policy
            - apply
            - --prune
            {{- include "netreap.storeArgs" . | nindent 12 }}
            - --wait={{ .Values.apply.wait }}
            - --timeout={{ .Values.apply.timeout }}
            {{- range .Values.apply.args }}
            - {{ quote . }}
            {{- end }}
            - /etc/netreap/policies
          volumeMounts:
            - {name: config, mountPath: /etc/netreap/config, readOnly: true}
            - {name: policies, mountPath: /etc/netreap/policies, readOnly: true}
            {{- if .Values.etcd.tlsSecret }}
            - {name: etcd, mountPath: /etc/netreap/etcd, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "netreap.name" . }}}
        - name: policies
          configMap:
            name: {{ include "netreap.name" . }}-policies
            items:
              {{- range $name, $_ := .Values.policies }}
              - {key: {{ sha1sum $name | quote }}, path: {{ printf "%s.yaml" $name | quote }}}
              {{- end }}
        {{- if .Values.etcd.tlsSecret }}
        - name: etcd
          secret: {secretName: {{ required "apply.tlsSecret must name a Secret when etcd.tlsSecret does" .Values.apply.tlsSecret | quote }}}
        {{- end }}
{{- end }}
