domain: in-flight
response: { body: problem }
descriptors:
  - key: client
    rate_limit: { name: client, algorithm: concurrency, max_in_flight: 3, hold_timeout: 20s }
  # The whole fleet serves 10 requests at a time.
  - key: pool
    value: all
    rate_limit: { name: fleet, algorithm: concurrency, max_in_flight: 10, hold_timeout: 20s }
  # Only 8 of them may be non-critical, so 2 places are always there for critical ones.
  - key: pool
    value: non_critical
    rate_limit: { name: non-critical, algorithm: concurrency, max_in_flight: 8, hold_timeout: 20s }
