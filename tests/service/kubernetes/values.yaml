image: { repository: weir.test/weir, tag: 1 }
# Each pod adds minReadySeconds to a rollout.
replicas: 2
redis: { image: "weir.test/redis:1" }
resources: { requests: { cpu: 100m } }
priorityClassName: edge
admin: { tokensSecret: tokens }
rulesNamespaces: [search, shop]
# A pause of a busy machine is no outage of Redis.
env: { WEIR_STORE_TIMEOUT: 5s, WEIR_REDIS_STALL_TIMEOUT: 5s }
rules: |
  domain: api
  client_key: client
  # Any trouble with Redis shows as a failed call.
  defaults: { on_store_failure: error }
  plans: { large: { daily: 1000000 } }
  descriptors:
    - key: client
      rate_limit: { name: daily, unit: day, requests_per_unit: 10, metered: true }
