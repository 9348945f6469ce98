domain: models
response: { headers: ietf, retry_after: true, body: problem }
defaults: { algorithm: token_bucket, on_store_failure: deny }
descriptors:
  - key: team
    descriptors:
      - key: model
        rate_limits:
          - { name: requests, unit: minute, requests_per_unit: 60, cost: 1 }
          - { name: tokens, counts: tokens, unit: minute, requests_per_unit: 10000, reserve: 4000 }
      # The team's budget is the same for all models.
      - key: budget
        value: daily
        rate_limit:
          name: money
          counts: microdollars
          algorithm: fixed_window
          unit: day
          calendar: true
          # $5 a day. A request reserves what 4,000 tokens of the dearest model cost.
          requests_per_unit: 5000000
          reserve: 60000
          warn_at: 0.8
          message: The team's budget for today is spent
