# A report of 1 is a failed login, and one of 0 a successful one.
tests:
  - name: successful logins are never refused
    calls:
      - send: &ann [masked_remote_address=203.0.113.9/32, "masked_remote_address=203.0.113.9/32,account=ann", account=ann]
        times: 100
        report: 0
        expect: admitted

  - name: three failures lock one address out of one account, for longer each time
    calls:
      - { at: 0s, send: *ann, times: 4, report: 1, admitted: 3, by: account-at-address, retry_after: 5m }
      - { at: 1s, send: ["masked_remote_address=198.51.100.7/32,account=ann", account=ann], report: 0, expect: admitted }
      - { at: 6m, send: *ann, times: 4, report: 1, admitted: 3, retry_after: 10m }

  - name: one address cannot try many accounts
    calls:
      - send: [masked_remote_address=203.0.113.9/32, "masked_remote_address=203.0.113.9/32,account=user-{n}"]
        times: 30
        report: 1
        admitted: 20
        by: address

  - name: many addresses that guess at one account are noticed, and do not lock its owner out
    calls:
      - { send: ["masked_remote_address=203.0.113.{n}/32", account=ann], times: 10, report: 1, expect: admitted }
      - { send: [masked_remote_address=198.51.100.7/32, account=ann], expect: would_refuse, by: account }

  - name: another spelling of an account is the same account
    calls:
      - { send: *ann, times: 3, report: 1, expect: admitted }
      - { send: ["masked_remote_address=203.0.113.9/32,account=ANN"], expect: refused, by: account-at-address }

  - name: an address that tries one account a minute is stopped after 50
    calls:
      - { send: ["masked_remote_address=203.0.113.9/32,account=user-{n}"], times: 60, every: 1m, report: 1, admitted: 50, by: stuffing }
      - { send: ["masked_remote_address=203.0.113.9/32,account=user-1"], expect: admitted }
