# What the training meets: every algorithm and feature. The domain `bench` is for forward auth and /json.
domain: plain
descriptors:
  - { key: generic_key, value: edge, rate_limit: { unit: second, requests_per_unit: 10000000 } }
  - { key: remote_address, rate_limit: { unit: hour, requests_per_unit: 5000 } }
  - key: user
    rate_limit: { unit: minute, requests_per_unit: 5000 }
    descriptors:
      - { key: method, value: POST, rate_limit: { unit: minute, requests_per_unit: 2000 } }
      - { key: path, rate_limit: { unit: day, requests_per_unit: 1000 } }
  - { key: user, value: partner, rate_limit: { unlimited: true } }
  - { key: spent, rate_limit: { unit: hour, requests_per_unit: 2 } }
---
domain: algorithms
response: { headers: ratelimit, retry_after: true }
descriptors:
  - { key: window, rate_limit: { algorithm: sliding_window, unit: minute, requests_per_unit: 60 } }
  - { key: tokens, rate_limit: { algorithm: token_bucket, unit: minute, requests_per_unit: 60, burst: 40 } }
  - { key: leased, rate_limit: { algorithm: token_bucket, unit: second, requests_per_unit: 1000000, lease: 50 } }
  - { key: queue, rate_limit: { algorithm: leaky_bucket, unit: second, requests_per_unit: 2000, burst: 100 } }
  - { key: log, rate_limit: { algorithm: sliding_log, unit: minute, requests_per_unit: 20 } }
  - { key: job, rate_limit: { algorithm: concurrency, max_in_flight: 20, hold_timeout: 1s, holder_key: id } }
---
domain: plans
client_key: org
plan_key: plan
response: { headers: ietf, retry_after: true, body: problem }
plans:
  pro: { steady: { requests_per_unit: 500, burst: 100 }, monthly: 100000 }
descriptors:
  - key: org
    rate_limits:
      - { name: steady, algorithm: token_bucket, unit: minute, requests_per_unit: 5, burst: 5 }
      - { name: monthly, unit: month, calendar: true, requests_per_unit: 1000, warn_at: 0.004, metered: true }
    descriptors:
      - key: model
        rate_limit: { name: prepaid, unit: day, requests_per_unit: 2, metered: true, credits: true, overage: 2 }
  - { key: spent, rate_limit: { unit: day, requests_per_unit: 1 } }
  - { key: open, rate_limit: { name: open, unit: day, requests_per_unit: 1000000 } }
---
domain: features
shard_by: tenant
shard_count: 8
response: { body: problem }
descriptors:
  - key: tenant
    rate_limit: { unit: hour, requests_per_unit: 100000 }
    descriptors:
      - { key: path, regex: "/v[0-9]+/.+", rate_limit: { unit: minute, requests_per_unit: 1000 } }
      - { key: path, value: "/files/*", share_threshold: true, rate_limit: { unit: minute, requests_per_unit: 1000 } }
  - { key: remote_address, cidr: [10.0.0.0/9], shadow_mode: true, rate_limit: { unit: minute, requests_per_unit: 2 } }
  - { key: model, quota_mode: true, detailed_metric: true, rate_limit: { unit: day, requests_per_unit: 500 } }
  - { key: budget, rate_limit: { unit: day, requests_per_unit: 6000 } }
  - key: team
    rate_limits:
      - { name: requests, unit: minute, requests_per_unit: 6000, cost: 1 }
      - { name: tokens, counts: tokens, algorithm: token_bucket, unit: minute, requests_per_unit: 900000, reserve: 4000 }
  - key: login
    rate_limit: { algorithm: sliding_log, unit: minute, requests_per_unit: 5, penalty: { for: 5m } }
  - key: backend
    rate_limit:
      name: backend
      algorithm: sliding_window
      unit: second
      requests_per_unit: 3000
      fair_by: client
      priority_key: priority
      priorities: [critical, normal]
      adapt: { target: 250, min: 10 }
---
domain: whole
normalize: { user: lowercase, path: path }
limits:
  - { name: users, per: [user], unless: { remote_address: { cidr: 10.0.0.0/8 } }, unit: minute, requests_per_unit: 600 }
  - { name: exports, when: { path: /exports* }, per: [user], unit: hour, requests_per_unit: 10 }
---
domain: bench
requests:
  - [{ key: address, from: address }]
  - [{ key: client, header: x-client }]
  - [{ key: client, header: x-client }, { key: route, from: path }]
descriptors:
  - { key: address, rate_limit: { algorithm: token_bucket, unit: second, requests_per_unit: 1000000 } }
  - key: client
    rate_limit: { unit: minute, requests_per_unit: 12 }
    descriptors:
      - { key: route, rate_limit: { unit: minute, requests_per_unit: 100 } }
