domain: shop
client_key: client
plans: { pro: { steady: { requests_per_unit: 3, burst: 9 }, plan: unlimited } }
shard_by: client
shard_count: 12
defaults: { algorithm: token_bucket, on_store_failure: local, charge: admitted }
response: { headers: ratelimit, retry_after: true, retry_jitter: 2s, body: problem }
descriptors:
  - key: client
    rate_limits:
      - { name: steady, unit: second, requests_per_unit: 1, burst: 2, lease: 2, warn_at: 0.4 }
      - { name: plan, algorithm: fixed_window, unit: month, requests_per_unit: 100000000000000,
          calendar: true, time_zone: Europe/Berlin, charge: costs, warn_at: [0.5, 0.9] }
    metadata: { plan: { name: free }, weight: 1.5 }
    descriptors:
      - key: path
        regex: "/v[0-9]+/.+"
        share_threshold: true
        rate_limit: { algorithm: leaky_bucket, unit: second, requests_per_unit: 1000, burst: 2 }
      - key: path
        value: "*.png*"
        value_to_metric: true
        rate_limit: { algorithm: sliding_window, unit: second, requests_per_unit: 1, charge: always }
  - key: client
    value: partner
    rate_limit: { unlimited: true, replaces: [{ name: login }] }
  - key: login
    detailed_metric: true
    rate_limit: { name: login, algorithm: sliding_log, unit: minute, unit_multiplier: 5,
                  requests_per_unit: 2, charge: always, on_store_failure: deny }
  - key: address
    cidr: [10.0.0.0/8, "fd00::/8"]
    shadow_mode: true
    rate_limit: { unit: year, unit_multiplier: 10, requests_per_unit: 1, burst: 100000000000000, charge: costs }
  - key: address
    rate_limit: { unit: second, requests_per_unit: 0 }
  - key: "model*"
    quota_mode: true
    metadata: { plan: { model: small } }
    rate_limit: { algorithm: sliding_window, unit: day, requests_per_unit: 1000 }
  - key: export
    rate_limits:
      - { algorithm: concurrency, max_in_flight: 1, hold_timeout: 1s, holder_key: id }
      - { algorithm: sliding_log, unit: second, requests_per_unit: 100000000000000, charge: costs }
  - key: exempt
---
domain: ietf
response: { headers: ietf, retry_after: true }
descriptors:
  - key: client
    rate_limits:
      - { unit: second, requests_per_unit: 1 }
      - { name: busy, algorithm: concurrency, max_in_flight: 2, holder_key: id }
---
domain: plain
descriptors:
  - { key: client, rate_limit: { unit: second, requests_per_unit: 1 } }
