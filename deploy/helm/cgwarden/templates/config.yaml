apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "cgwarden.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "cgwarden.labels" . | nindent 4 }}
data:
  config.toml: | {{- include "cgwarden.liveConfig" . | trim | nindent 4 }}
  {{- if .Values.scheduler.enabled }}
  scheduler.yaml: | {{- include "cgwarden.schedulerConfig" . | nindent 4 }}
  {{- end }}
