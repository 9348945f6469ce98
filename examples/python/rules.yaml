domain: llm
response: { retry_after: true }
descriptors:
  - key: team
    rate_limit: { name: tokens, counts: tokens, unit: month, calendar: true, requests_per_unit: 10000, reserve: 4000 }
