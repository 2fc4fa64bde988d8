{{- if .Values.control }}
# RBAC cannot confine a DaemonSet's pods to their own nodes, but their tokens name those.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "cgwarden.clusterName" . }}
  labels: {{- include "cgwarden.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/resize] }
  matchConditions:
    - name: is-an-agent
      expression: >-
        request.userInfo.username ==
        'system:serviceaccount:{{ .Release.Namespace }}:{{ include "cgwarden.name" . }}'
  validations:
    - expression: >-
        has(oldObject.spec.nodeName) &&
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) ==
        [oldObject.spec.nodeName]
      reason: Forbidden
      message: an agent may resize only the pods of its own node
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "cgwarden.clusterName" . }}
  labels: {{- include "cgwarden.labels" . | nindent 4 }}
spec:
  policyName: {{ include "cgwarden.clusterName" . }}
  validationActions: [Deny]
{{- end }}
