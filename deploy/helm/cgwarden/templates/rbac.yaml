apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "cgwarden.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "cgwarden.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "cgwarden.clusterName" . }}
  labels: {{- include "cgwarden.labels" . | nindent 4 }}
rules:
  - { apiGroups: [""], resources: [pods], verbs: [list, watch] }
  - { apiGroups: [""], resources: [nodes], verbs: [get] }
  - { apiGroups: [events.k8s.io], resources: [events], verbs: [create] }
  # An agent that stops asks whether another will follow.
  - { apiGroups: [apps], resources: [daemonsets], resourceNames: [{{ include "cgwarden.name" . }}], verbs: [get] }
  {{- if .Values.control }}
  - { apiGroups: [""], resources: [pods/resize], verbs: [patch] }
  # For the note of a first size. The admission policy allows no other change.
  - { apiGroups: [""], resources: [pods], verbs: [patch] }
  - { apiGroups: [""], resources: [namespaces], verbs: [list, watch] }
  - { apiGroups: [""], resources: [resourcequotas], verbs: [list] }
  {{- end }}
  - { apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list] }
  {{- if include "cgwarden.isOpenShift" . }}
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "cgwarden.clusterName" . }}
  labels: {{- include "cgwarden.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "cgwarden.clusterName" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "cgwarden.name" . }}
    namespace: {{ .Release.Namespace }}
