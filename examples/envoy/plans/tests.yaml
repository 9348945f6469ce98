tests:
  - name: a pro client gets its burst, and more a second later
    clients: { acme: { plan: pro } }
    calls:
      - { at: 0s, send: [org=acme], times: 100, expect: admitted }
      - { at: 0s, send: [org=acme], expect: refused, by: steady }
      - { at: 1s, send: [org=acme], times: 100, admitted: 50 }

  - name: the plan in a token applies, unless one is assigned
    clients: { demoted: { plan: free } }
    calls:
      - { send: ["org=acme,plan=pro"], left: { steady: 99 } }
      - { send: ["org=demoted,plan=pro"], left: { steady: 9 } }
      - { send: ["org=other,plan=unheard-of"], left: { steady: 9 } }

  - name: a free client's month is spent until its billing day
    clients: { acme: { billing_day: 17 } }
    calls:
      - { send: [org=acme], times: 1001, every: 1s, admitted: 1000, by: monthly }
      - { at: 2026-01-16T23:59:59Z, send: [org=acme], expect: refused, retry_after: 1s }
      - { at: 2026-01-17T00:00:00Z, send: [org=acme], expect: admitted }

  - name: prepaid credits carry a free client past its month
    clients: { acme: { credits: 500 } }
    calls:
      - { send: [org=acme], times: 1501, every: 1s, admitted: 1500, by: monthly }

  - name: a pro client goes into overage, up to its cap
    clients: { acme: { plan: pro, boost: { steady: unlimited } } }
    calls:
      - { send: [org=acme], cost: 1000, times: 151, admitted: 150, by: monthly }

  - name: one user cannot take all of the organisation's rate
    calls:
      - { send: [org=acme, "org=acme,user=ann"], times: 10, admitted: 3, by: per-user }
      - { send: [org=acme, "org=acme,user=bob"], expect: admitted, left: { steady: 6 } }
