{{- define "cgwarden.name" -}}
{{ contains "cgwarden" .Release.Name | ternary .Release.Name (print .Release.Name "-cgwarden") | trunc 53 | trimSuffix "-" }}
{{- end }}

{{/* The name of what has no namespace, so that two releases do not share it. */}}
{{- define "cgwarden.clusterName" -}}
{{ include "cgwarden.name" . }}-{{ .Release.Namespace }}
{{- end }}

{{- define "cgwarden.release" -}}
app.kubernetes.io/name: cgwarden
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "cgwarden.labels" -}}
{{ include "cgwarden.release" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "cgwarden.agent" -}}
{{ include "cgwarden.release" . }}
app.kubernetes.io/component: agent
{{- end }}

{{- define "cgwarden.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "cgwarden.config" -}}
{{ .Values.config }}

[metrics]
cadvisor = {{ .Values.cadvisorNames }}
max_cgroups = {{ int .Values.maxCgroups }}

[kubernetes]
control = {{ .Values.control }}
{{- with .Values.namespaces }}
namespaces = {{ toJson . }}
{{- end }}

[kubernetes.ceiling]
{{ toToml .Values.ceiling }}
[kubernetes.queues]
{{ toToml .Values.namespaceQueues }}
{{- end }}

{{/* The same with what the agents follow as they run. */}}
{{- define "cgwarden.liveConfig" -}}
{{- $paused := .Values.paused | toString | lower | eq "true" | ternary "\npaused = true" "" }}
{{- include "cgwarden.config" . | replace "\n[kubernetes]\n" (print "\n[kubernetes]" $paused "\n") }}
{{- end }}

{{- define "cgwarden.isOpenShift" -}}
{{- $choice := .Values.openshift | toString | lower }}
{{- if or (eq $choice "true") (and (eq $choice "auto") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}true{{ end }}
{{- end }}

{{- define "cgwarden.securityContext" -}}
runAsUser: 0
readOnlyRootFilesystem: true
{{- if .Values.privileged }}
privileged: true
{{- else }}
allowPrivilegeEscalation: false
seccompProfile: { type: RuntimeDefault }
# A container's usual confinement forbids reading the others' processes, and the host's folders.
appArmorProfile: { type: Unconfined }
seLinuxOptions: { type: spc_t }
capabilities:
  drop: [ALL]
  add: [BPF, PERFMON, SYS_PTRACE, SYS_RESOURCE, IPC_LOCK, SYS_NICE]
{{- end }}
{{- end }}

{{- define "cgwarden.extender" -}}
{{ include "cgwarden.release" . }}
app.kubernetes.io/component: extender
{{- end }}

{{- define "cgwarden.schedulerConfig" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection: { leaderElect: false }
profiles:
  - schedulerName: {{ .Values.scheduler.name | quote }}
extenders:
  - urlPrefix: http://127.0.0.1:9748
    prioritizeVerb: prioritize
    weight: {{ .Values.scheduler.weight }}
    nodeCacheCapable: true
    ignorable: true
    httpTimeout: {{ .Values.scheduler.timeout }}
{{- end }}

{{- define "cgwarden.unprivileged" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: { drop: [ALL] }
{{- end }}
