{{- if (.Values.networkPolicy).enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "cgwarden.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "cgwarden.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "cgwarden.agent" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 9747 }]
      from:
        - podSelector:
            matchLabels: {{- include "cgwarden.extender" . | nindent 14 }}
        {{- with .Values.networkPolicy.from }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
