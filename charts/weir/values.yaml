image:
  # No image is published, so name the one that you have built.
  repository: registry.example.com/weir
  # By default, the chart's appVersion.
  tag: ""
imagePullSecrets: []

replicas: 3

# A rule file, with `---` between domains: --set-file rules=rules.yaml
# Weir follows the mounted file, so an edit needs no new pods.
rules: |
  domain: api
  client_key: client
  defaults: { algorithm: token_bucket, on_store_failure: local }
  descriptors:
    - key: client
      rate_limit: { unit: second, requests_per_unit: 5, burst: 10 }
# A ConfigMap of your own, with a rule file under each key, in place of `rules`.
rulesConfigMap: ""

redis:
  # Your Redis, as REDIS_URL takes it. If this is empty, the chart runs one Redis with no replica.
  url: ""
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
# Settings that are secret, such as REDIS_AUTH: [{ secretRef: { name: weir } }]
envFrom: []

ports:
  grpc: 8081
  http: 8080
  metrics: 9090

# A stopping pod serves for the delay, and its open calls then have the drain. The grace period covers both.
shutdownDelaySeconds: 10
drainSeconds: 10
# Envoy learns of a new pod through DNS, whose answers are often cached for 30 seconds.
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
  metrics:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: monitoring }
      podSelector:
        matchLabels: { app.kubernetes.io/name: prometheus }

# For certificates and token files.
extraVolumes: []
extraVolumeMounts: []

podAnnotations: {}
nodeSelector: {}
tolerations: []
