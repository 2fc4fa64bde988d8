{{- if or .Values.extender.enabled .Values.scheduler.enabled }}
{{- $account := print (include "cgwarden.name" .) "-extender" }}
{{- $role := print (include "cgwarden.clusterName" .) "-extender" }}
{{- $bindings := dict "extender" $role }}
{{- if .Values.scheduler.enabled }}
{{- $_ := set $bindings "scheduler" "system:kube-scheduler" }}
{{- $_ := set $bindings "volumes" "system:volume-scheduler" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "cgwarden.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels: {{- include "cgwarden.labels" . | nindent 4 }}
rules:
  - { apiGroups: [""], resources: [pods], verbs: [list, watch] }
{{- range $suffix, $bound := $bindings }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "cgwarden.clusterName" $ }}-{{ $suffix }}
  labels: {{- include "cgwarden.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $bound }}
subjects:
  - kind: ServiceAccount
    name: {{ $account }}
    namespace: {{ $.Release.Namespace }}
{{- end }}
{{- end }}
