# yaml-language-server: $schema=tests.schema.json
#
# Each test starts with fresh buckets, on a simulated clock:
#   weir test --config rules.yaml tests.yaml
tests:
  - name: a client gets a burst of 10, and then 5 a second
    calls:
      - { at: 0s, send: [client=client-42], times: 10, expect: admitted }
      - { at: 0s, send: [client=client-42], expect: refused, by: per-client }
      - { at: 1s, send: [client=client-42], times: 10, admitted: 5 }

  - name: one client's burst does not touch another's
    calls:
      - { send: [client=client-42], times: 20, admitted: 10 }
      - { send: [client=client-7], expect: admitted, left: 9 }

  # {n} is the number of the repetition, so each request has a new name.
  - name: inventing names does not get past the limit of the address
    calls:
      - send: ["client=made-up-{n}", masked_remote_address=203.0.113.9/32]
        times: 250
        admitted: 200
        by: per-address
