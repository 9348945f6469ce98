image:
  # No image is published, so name the one that you have built.
  repository: registry.example.com/weir
  # By default, the chart's appVersion.
  tag: ""
  # Such as sha256:0a1b..., which then decides.
  digest: ""
  pullPolicy: ""
imagePullSecrets: []

replicas: 3
# In place of `replicas`.
autoscaling: { enabled: false, minReplicas: 3, maxReplicas: 10, targetCPUUtilizationPercentage: 70 }
podDisruptionBudget: { enabled: true, maxUnavailable: 1 }

# A rule file, with `---` between domains: --set-file rules=rules.yaml
# Weir watches its ConfigMap, so an edit needs no new pods.
rules: |
  domain: api
  client_key: client
  defaults: { algorithm: token_bucket, on_store_failure: local }
  descriptors:
    - key: client
      rate_limit: { unit: second, requests_per_unit: 5, burst: 10 }
# Weir also loads each ConfigMap that has this label with the value "true", in its own namespace and in these.
# ["*"] is all of them, and lets Weir read every ConfigMap of the cluster.
rulesLabel: weir/rules
rulesNamespaces: []
# In place of all the above: one ConfigMap of your own, which is mounted. Weir then needs no access to the API, and an
# edit takes a minute or two.
rulesConfigMap: ""
# Refuse an install or an upgrade whose rules do not load.
checkRules: true

redis:
  # Your Redis, as REDIS_URL takes it. If this is empty, the chart runs one Redis with no replica.
  url: ""
  # Set this to false if REDIS_URL comes from `envFrom`.
  enabled: true
  # For the chart's Redis. By default it is generated, which `helm template` and Argo CD do anew each time.
  password: ""
  nodeSelector: {}
  tolerations: []
  image: redis:7-alpine
  # Redis uses three quarters of this for data.
  memoryMiB: 512
  # Without a volume, a new pod has lost all counts and usage. The claim outlives `helm uninstall`.
  persistence:
    enabled: true
    size: 4Gi
    # By default, the cluster's.
    storageClass: ""

# Weir's settings. These beat the ones that the chart sets.
env:
  LOG_FORMAT: json
  LOG_LEVEL: info
  # There is no CPU limit to take this from: a throttled pod would miss Envoy's deadline.
  WEIR_THREADS: 2
# Settings that are secret, such as REDIS_AUTH. These too beat the chart's: [{ secretRef: { name: weir } }]
envFrom: []

ports:
  grpc: 8081
  http: 8080
  metrics: 9090

admin:
  port: 6080
  # A Secret with a file of tokens under the key `tokens`. With one, the API and the console open to the network.
  tokensSecret: ""

# The Service with a stable address, beside the headless one.
service: { type: ClusterIP, annotations: {} }
# For the Prometheus Operator.
serviceMonitor: { enabled: false, interval: 30s, labels: {} }

# A stopping pod serves for the delay, and its open calls then have the drain. The grace period covers both.
# Envoy learns of pods through DNS, whose answers are often cached for 30 seconds. So an old pod serves for longer
# than that, and a new one waits as long before a rollout goes on.
shutdownDelaySeconds: 45
drainSeconds: 10
minReadySeconds: 35

resources:
  requests: { cpu: 500m, memory: 128Mi }
  limits: { memory: 1Gi }

# Whoever reaches gRPC, /json or Redis can spend and refund any limit. Each list says who may reach one port, and an
# empty list closes it. The kubelet's probes need no rule, and nor does `kubectl port-forward`.
networkPolicy:
  enabled: true
  grpc:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: ingress }
      podSelector:
        matchLabels: { app.kubernetes.io/name: envoy }
  # For proxies that use forward auth.
  http: []
  admin: []
  metrics:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: monitoring }
      podSelector:
        matchLabels: { app.kubernetes.io/name: prometheus }

# For certificates and token files.
extraVolumes: []
extraVolumeMounts: []

serviceAccount: { create: true, name: "", annotations: {} }
rbac: { create: true }

podSecurityContext:
  runAsNonRoot: true
  seccompProfile: { type: RuntimeDefault }
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }

nameOverride: ""
fullnameOverride: ""
commonLabels: {}
podLabels: {}
podAnnotations: {}
priorityClassName: ""
# By default, the pods prefer different machines.
affinity: {}
# Each selects Weir's pods, unless it has a labelSelector.
topologySpreadConstraints:
  - { topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway }
nodeSelector: {}
tolerations: []
