domain: logins
response: { retry_after: true, body: problem }
defaults: { algorithm: sliding_log, on_store_failure: deny }
normalize: { account: lowercase }
limits:
  # Credential stuffing: one address that tries a list of accounts, too slowly for the limits below.
  - { name: stuffing, per: [masked_remote_address], distinct: account, counts: accounts, unit: day, requests_per_unit: 50 }
descriptors:
  - key: masked_remote_address
    # One address that tries many accounts.
    rate_limit:
      name: address
      counts: failed logins
      unit: minute
      unit_multiplier: 5
      requests_per_unit: 20
      reserve: 1
      penalty: &growing { for: 5m, factor: 2, max: 24h, forget_after: 24h }
    descriptors:
      # One address that guesses at one account. The owner, at another address, is not touched.
      - key: account
        rate_limit:
          name: account-at-address
          counts: failed logins
          unit: minute
          unit_multiplier: 5
          requests_per_unit: 3
          reserve: 1
          penalty: *growing
  # Many addresses that guess at one account. To refuse here would let a stranger lock the owner out, so the backend
  # is only told.
  - key: account
    shadow_mode: true
    rate_limit: { name: account, counts: failed logins, unit: hour, requests_per_unit: 10, reserve: 1 }
