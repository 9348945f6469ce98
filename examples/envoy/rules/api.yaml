domain: api
client_key: client
defaults:
  algorithm: token_bucket
  # While Redis is away, each node enforces its share of every limit.
  on_store_failure: local
response:
  headers: ratelimit
  retry_after: true
  body: problem
descriptors:
  # Each client may send 10 requests at once, and 5 a second from then on.
  - key: client
    rate_limit: { name: client, unit: second, requests_per_unit: 5, burst: 10 }
    descriptors:
      # Exports are dear, so they count here as well.
      - key: route
        value: exports
        rate_limit: { name: exports, unit: minute, requests_per_unit: 6, burst: 2 }
  # For callers that give no client id, or a new one each time. Many people can share an address.
  - key: masked_remote_address
    rate_limit: { name: address, unit: second, requests_per_unit: 100, burst: 200 }
