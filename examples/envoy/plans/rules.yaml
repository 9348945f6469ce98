domain: saas
client_key: org
plan_key: plan
defaults: { on_store_failure: local }
response: { headers: ietf, retry_after: true, body: problem }

# The rules are the default plan.
descriptors:
  - key: org
    rate_limits:
      - { name: steady, algorithm: token_bucket, unit: second, requests_per_unit: 5, burst: 10 }
      - { name: monthly, unit: month, calendar: true, requests_per_unit: 1000, warn_at: 0.8, metered: true,
          credits: true }
    descriptors:
      - key: user
        rate_limit: { name: per-user, algorithm: token_bucket, unit: second, requests_per_unit: 3 }
  # Addresses have no limit. They are sent so that a range can be blocked.
  - key: remote_address
    rate_limit: { unlimited: true }

plans:
  # Tokens name this plan, so it has to exist, though it changes nothing.
  free: { monthly: 1000 }
  pro:
    steady: { requests_per_unit: 50, burst: 100 }
    monthly: { requests_per_unit: 100000, overage: 50000, warn_at: [0.5, 0.8] }
    per-user: 30
  enterprise: { steady: 500, monthly: unlimited, per-user: 300 }
