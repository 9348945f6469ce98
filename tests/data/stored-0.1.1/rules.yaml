domain: shop
client_key: client
descriptors:
  - { key: client, rate_limit: { name: monthly, unit: month, calendar: true, requests_per_unit: 10, metered: true } }
  - { key: fixed_window, rate_limit: { unit: day, requests_per_unit: 10 } }
  - { key: calendar, rate_limit: { unit: month, calendar: true, time_zone: Europe/Paris, requests_per_unit: 10 } }
  - { key: sliding_log, rate_limit: { algorithm: sliding_log, unit: day, requests_per_unit: 10 } }
  - { key: sliding_window, rate_limit: { algorithm: sliding_window, unit: day, requests_per_unit: 10 } }
  - { key: token_bucket, rate_limit: { algorithm: token_bucket, unit: day, requests_per_unit: 1, burst: 10 } }
  - { key: leaky_bucket, rate_limit: { algorithm: leaky_bucket, unit: day, requests_per_unit: 1, burst: 10 } }
  - { key: concurrency, rate_limit: { algorithm: concurrency, max_in_flight: 10, holder_key: id, hold_timeout: 1h } }
  - { key: login, rate_limit: { name: tries, unit: day, requests_per_unit: 1, penalty: { for: 2h } } }
  - key: fair
    rate_limit: { algorithm: sliding_window, unit: day, requests_per_unit: 100, fair_by: tenant }
  - key: backend
    rate_limit: { name: search, algorithm: sliding_window, unit: second, requests_per_unit: 400, adapt: { target: 250, min: 10 } }
plans:
  pro: { monthly: 50 }
