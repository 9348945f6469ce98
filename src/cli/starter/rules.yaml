# yaml-language-server: $schema=rules.schema.json
#
# Weir applies an edit within a second. To try one first:
#   weir check rules.yaml
#   weir explain --config rules.yaml client=client-42

# The same name as in the rate limit filter of envoy.yaml.
domain: api

# The entry that names a client, for the admin API.
client_key: client

defaults:
  algorithm: token_bucket
  # If Redis is used and fails, each node enforces its share of the limit from memory.
  on_store_failure: local

# What callers are told.
response:
  headers: ratelimit # RateLimit-Limit, RateLimit-Remaining and RateLimit-Reset
  retry_after: true # Retry-After on a 429
  body: problem # an application/problem+json body on a 429

# The entries that envoy.yaml's actions make, for `weir simulate --log` and for proxies other than Envoy.
requests:
  - [{ key: client, header: x-client }]
  - [{ key: masked_remote_address, from: address }]
  - [{ key: path, from: path }]
  - [{ key: method, from: method }]

# A path is matched without its query or a last slash.
normalize: { path: path }

# Each limit can read all four entries, so a new one needs no change in Envoy. For example:
#   - { name: uploads, when: { path: /files/*, method: PUT }, per: [client], unit: hour, requests_per_unit: 10 }
limits:
  # `per` gives each client a bucket of its own.
  - name: per-client
    per: [client]
    unit: second
    requests_per_unit: 5
    burst: 10

  # A generous limit for each address also holds callers who send no client name, or invent them.
  - name: per-address
    per: [masked_remote_address]
    unit: second
    requests_per_unit: 100
    burst: 200
