apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "netreap.name" . }}
  labels: {{- include "netreap.labels" . | nindent 4 }}
data:
  etcd.yaml: {{ include "netreap.etcd" . | quote }}
