{{- if and .Values.control (semverCompare "<1.34.0-0" .Capabilities.KubeVersion.Version) }}
{{- fail "control needs Kubernetes 1.34, before which a memory limit cannot be lowered again" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "cgwarden.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "cgwarden.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "cgwarden.agent" . | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      # Two agents cannot share a node's state, so the old one goes first.
      maxUnavailable: 10%
  template:
    metadata:
      labels: {{- include "cgwarden.agent" . | nindent 8 }}
      annotations:
        # A bad configuration then stops a rollout, where a reload would only log it.
        checksum/config: {{ include "cgwarden.config" . | sha256sum }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "cgwarden.name" . }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      affinity: {{ toJson .Values.affinity }}
      tolerations: {{ toJson .Values.tolerations }}
      # The numbers are checked against every process of the node.
      hostPID: true
      containers:
        - name: agent
          image: {{ include "cgwarden.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - daemon
            - {{ print "--listen=" .Values.listenAddress ":9747" | quote }}
            - --log-format={{ .Values.logFormat }}
          env:
            - name: CGWARDEN_NODE
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
            - name: CGWARDEN_DAEMONSET
              value: {{ include "cgwarden.name" . }}
            # A long sort of the history needs somewhere to spill.
            - name: SQLITE_TMPDIR
              value: /var/lib/cgwarden
          ports:
            - { name: metrics, containerPort: 9747 }
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            timeoutSeconds: 10
          resources: {{ toJson .Values.resources }}
          securityContext: {{ mergeOverwrite (include "cgwarden.securityContext" . | fromYaml) (.Values.securityContext | default dict) | toJson }}
          volumeMounts:
            # Control writes no limit there: only brakes, and memory.reclaim ahead of a shrink.
            - { name: cgroups, mountPath: /sys/fs/cgroup, readOnly: {{ not .Values.control }} }
            # Programs that are pinned there note what ends between two agents.
            - { name: bpf, mountPath: /sys/fs/bpf }
            - { name: config, mountPath: /etc/cgwarden, readOnly: true }
            - { name: state, mountPath: /var/lib/cgwarden }
            - { name: socket, mountPath: /run/cgwarden }
      volumes:
        - { name: cgroups, hostPath: { path: /sys/fs/cgroup, type: Directory } }
        - { name: bpf, hostPath: { path: /sys/fs/bpf, type: Directory } }
        - { name: config, configMap: { name: {{ include "cgwarden.name" . }} } }
        - { name: state, hostPath: { path: {{ .Values.stateDir | quote }}, type: DirectoryOrCreate } }
        - { name: socket, emptyDir: {} }
