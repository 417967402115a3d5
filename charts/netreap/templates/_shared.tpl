{{- define "netreap.name" -}}
{{ (contains "netreap" .Release.Name) | ternary .Release.Name (printf "%s-netreap" .Release.Name) | trunc 54 | trimSuffix "-" }}
{{- end }}

{{- define "netreap.labels" -}}
app.kubernetes.io/name: netreap
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* etcd's client file. Its Secret is mounted at /etc/netreap/etcd. */}}
{{- define "netreap.etcd" -}}
endpoints: {{ toJson .Values.etcd.endpoints }}
{{- if .Values.etcd.tlsSecret }}
trusted-ca-file: /etc/netreap/etcd/ca.crt
cert-file: /etc/netreap/etcd/tls.crt
key-file: /etc/netreap/etcd/tls.key
{{- end }}
{{- end }}

{{- define "netreap.storeArgs" -}}
- --kvstore=etcd
- --kvstore-opts=etcd.config=/etc/netreap/config/etcd.yaml
- --cluster-name={{ .Values.clusterName }}
{{- end }}

{{- define "netreap.container" -}}
image: {{ printf "%s:%s" .Values.image.repository .Values.image.tag | quote }}
command: [/usr/bin/netreap]
resources: {{ toJson .Values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "netreap.pod" -}}
automountServiceAccountToken: false
# A Service named netreap would otherwise set NETREAP_* variables, which are settings.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  seccompProfile: {type: RuntimeDefault}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
{{- range . }}
  - name: {{ quote . }}
{{- end }}
{{- end }}
{{- end }}
