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
      - { apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/resize] }
  matchConditions:
    - name: is-an-agent
      expression: >-
        request.userInfo.username ==
        'system:serviceaccount:{{ .Release.Namespace }}:{{ include "cgwarden.name" . }}'
  variables:
    - { name: before, expression: "oldObject.metadata.?annotations.orValue({})" }
    - { name: after, expression: "object.metadata.?annotations.orValue({})" }
  validations:
    - expression: >-
        has(oldObject.spec.nodeName) &&
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) ==
        [oldObject.spec.nodeName]
      reason: Forbidden
      message: an agent may resize only the pods of its own node
    {{- with .Values.namespaces }}
    - expression: {{ print "request.namespace in " (toJson . | lower) | quote }}
      reason: Forbidden
      message: an agent may resize only the pods of the chart's namespaces
    {{- end }}
    - expression: >-
        request.?subResource.orValue('') == 'resize' ||
        object.spec == oldObject.spec &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        variables.before.all(key, key in variables.after) &&
        variables.after.all(key, key.startsWith('cgwarden/first-size.') ||
          key in variables.before && variables.before[key] == variables.after[key])
      reason: Forbidden
      message: an agent may change nothing in a pod but its size and the note of its first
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
