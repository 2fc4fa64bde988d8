{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "cgwarden.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "cgwarden.labels" . | nindent 4 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "cgwarden.agent" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval }}
      # Or the agent's own pod and namespace would displace each workload's.
      honorLabels: true
      relabelings:
        - { sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node }
        # The dashboard chooses by it, and a pod's address would change with each rollout.
        - { sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance }
        # A series that has no such label of its own must not get the agent's.
        - { action: labeldrop, regex: namespace|pod|container }
      {{- if .Values.podMonitor.asKubelet }}
      metricRelabelings:
        - { sourceLabels: [__name__], regex: container_.+, targetLabel: job, replacement: kubelet }
        - { sourceLabels: [__name__], regex: container_.+, targetLabel: metrics_path, replacement: /metrics/cadvisor }
        # The kubelet's own series for the root stay.
        - { action: drop, sourceLabels: [__name__, id], regex: container_.+;/ }
      {{- end }}
{{- end }}
