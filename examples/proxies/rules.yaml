domain: api
requests:
  - [{ key: org, header: x-org-id }]
  - [{ key: org, header: x-org-id }, { key: path, from: path }]
  - [{ key: remote_address, from: address }]
defaults: { algorithm: token_bucket, on_store_failure: local }
descriptors:
  - key: org
    rate_limit: { name: org, unit: hour, requests_per_unit: 5 }
    descriptors:
      - key: path
        regex: (?i)/exports.*
        share_threshold: true
        rate_limit: { name: exports, unit: hour, requests_per_unit: 2 }
  # A request without x-org-id meets only this limit.
  - key: remote_address
    rate_limit: { name: address, unit: hour, requests_per_unit: 20 }
