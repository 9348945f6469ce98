tests:
  - name: a client gets 10 at once, and then 5 a second
    calls:
      - { at: 0s, send: [client=ann], times: 10, expect: admitted }
      - { at: 0s, send: [client=ann], expect: refused, by: client, retry_after: 200ms }
      - { at: 0s, send: [client=bob], expect: admitted }
      - { at: 1s, send: [client=ann], times: 10, admitted: 5 }

  - name: a refused export costs the client nothing
    calls:
      - { send: [client=ann, "client=ann,route=exports"], times: 5, admitted: 2, by: exports, left: { client: 8 } }
      - { at: 10s, send: [client=ann, "client=ann,route=exports"], times: 5, admitted: 1 }

  - name: a new name for each request does not get past the limit of the address
    calls:
      - { send: ["client=name-{n}", masked_remote_address=203.0.113.9/32], times: 250, admitted: 200, by: address }
