image:
  # Where you have pushed the image of `cargo xtask dist`.
  repository: cgwarden
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Let the agent resize the pods of its own node: those that opt in by annotation, and those that
# `cgwarden resize` names. Without this it only observes. It needs Kubernetes 1.34.
control: false

# Stop all control on every node, as `cgwarden pause` does on one. No agent is restarted for it.
paused: false

# The only namespaces whose pods may be resized. With none, that is all.
namespaces: []

# The most that an annotation can get for one container.
ceiling:
  cpu: "4"
  memory: 8Gi

# Queues by namespace, such as `shop: online`. Define the queues in `config`.
namespaceQueues: {}

# With false, the agent gets a few capabilities in place of all, and may be unable to brake a burst.
privileged: true

# Merged over the agent's own securityContext.
securityContext: {}

# For OpenShift: grants the agents the SecurityContextConstraints `privileged`, and lets it choose the
# extender's user. With `auto`, that is done where its API is found.
openshift: auto

# GKE admits a system priority class in another namespace than its own only under a ResourceQuota.
priorityClassQuota: true

# Lets only these reach the agents' port, besides the extender and the node's own probes. They are
# written as a NetworkPolicy's `from`.
networkPolicy:
  enabled: false
  from: []

# Serve cAdvisor's names for CPU and memory too.
cadvisorNames: false

# How many cgroups of a node get series.
maxCgroups: 5000

# The rest of the configuration, in TOML. The tables [kubernetes] and [metrics] come from the values
# above.
config: ""

# The folder on each node that keeps records, events and sizes.
stateDir: /var/lib/cgwarden

# Where metrics and health are served. This is every address, of IPv4 and IPv6.
listenAddress: "[::]"

logFormat: text

# The memory includes the BPF maps. A CPU limit would only delay a rescue. The CPU request is the
# agent's weight: on nodes whose CPUs are all busy, a larger one makes rescues quicker.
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
  # Label cAdvisor's names as the kubelet's own, which is how kube-prometheus selects them.
  asKubelet: false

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
# A virtual node runs no DaemonSet.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - { key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate] }
            - { key: type, operator: NotIn, values: [virtual-kubelet] }
tolerations:
  - operator: Exists
