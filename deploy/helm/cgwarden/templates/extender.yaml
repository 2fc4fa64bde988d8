{{- if or .Values.extender.enabled .Values.scheduler.enabled }}
{{- $name := print (include "cgwarden.name" .) "-extender" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "cgwarden.labels" . | nindent 4 }}
spec:
  # A second one would not know of the pods that the first has just steered.
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: {{- include "cgwarden.extender" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "cgwarden.extender" . | nindent 8 }}
      annotations:
        checksum/config: {{ print (include "cgwarden.config" .) (include "cgwarden.schedulerConfig" .) | sha256sum }}
    spec:
      serviceAccountName: {{ $name }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: { kubernetes.io/os: linux }
      affinity: {{ toJson .Values.affinity }}
      securityContext:
        runAsNonRoot: true
        {{- if not (include "cgwarden.isOpenShift" .) }}
        runAsUser: 65532
        {{- end }}
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: extender
          image: {{ include "cgwarden.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - extender
            - {{ print "--listen=" (.Values.extender.enabled | ternary .Values.listenAddress "127.0.0.1") ":9748" | quote }}
            - --log-format={{ .Values.logFormat }}
          {{- if .Values.extender.enabled }}
          ports:
            - { name: scores, containerPort: 9748 }
          readinessProbe:
            httpGet: { path: /healthz, port: scores }
          {{- end }}
          resources: {{ toJson .Values.extender.resources }}
          securityContext: {{- include "cgwarden.unprivileged" . | nindent 12 }}
          volumeMounts:
            - { name: config, mountPath: /etc/cgwarden, readOnly: true }
        {{- if .Values.scheduler.enabled }}
        - name: scheduler
          image: {{ required "set scheduler.image to the kube-scheduler image of your cluster's version" .Values.scheduler.image | quote }}
          command: [kube-scheduler, --config=/etc/cgwarden/scheduler.yaml, --secure-port=0]
          resources: {{ toJson .Values.scheduler.resources }}
          securityContext: {{- include "cgwarden.unprivileged" . | nindent 12 }}
          volumeMounts:
            - { name: config, mountPath: /etc/cgwarden, readOnly: true }
        {{- end }}
      volumes:
        - { name: config, configMap: { name: {{ include "cgwarden.name" . }} } }
{{- if .Values.extender.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "cgwarden.labels" . | nindent 4 }}
spec:
  selector: {{- include "cgwarden.extender" . | nindent 4 }}
  ports:
    - { name: scores, port: 9748 }
{{- end }}
{{- end }}
