image:
  # Where you have pushed the image of `cargo xtask dist`, or of the Dockerfile.
  repository: cgwarden
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Let the agent resize the pods of its own node: those that opt in by annotation, and those that
# `cgwarden resize` names. Without this it only observes.
control: false

# The most that an annotation can get for one container.
ceiling:
  cpu: "4"
  memory: 8Gi

# Queues by namespace, such as `shop: online`. Define the queues in `config`.
namespaceQueues: {}

# With false, the agent gets a few capabilities in place of all.
privileged: true

# Serve cAdvisor's names for CPU and memory too.
cadvisorNames: false

# How many cgroups of a node get series.
maxCgroups: 5000

# The rest of the configuration, in TOML. The tables [kubernetes] and [metrics] come from the values
# above.
config: ""

# The folder on each node that keeps records, events and sizes.
stateDir: /var/lib/cgwarden

# Where metrics and health are served. Write "[::]" for pods with IPv6.
listenAddress: 0.0.0.0

logFormat: text

# The memory includes the BPF maps. A CPU limit would only delay a rescue.
resources:
  requests:
    cpu: 20m
    memory: 64Mi
  limits:
    memory: 192Mi

# For the Prometheus Operator.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}

# Scores nodes by their headroom, behind a Service, for a kube-scheduler of your own.
extender:
  enabled: false
  resources:
    requests:
      cpu: 20m
      memory: 64Mi
    limits:
      memory: 512Mi

# A second kube-scheduler with the extender beside it. Pods choose it by `schedulerName`.
scheduler:
  enabled: false
  name: cgwarden
  # The kube-scheduler image of your cluster's version.
  image: ""
  # How much headroom counts. The scheduler's own scores have weights from 1 to 3.
  weight: 5
  # How long a pod waits for the extender before it is scheduled without it.
  timeout: 1s
  resources:
    requests:
      cpu: 100m
      memory: 128Mi

# The rest is for the agents.
priorityClassName: system-node-critical
podAnnotations: {}
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
