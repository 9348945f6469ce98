tests:
  - name: a team's month has room for two estimates, and for more once they are settled
    calls:
      - { send: [team=search], times: 3, admitted: 2, by: tokens, report: 500, report_after: 1s }
      - { at: 2s, send: [team=search], expect: admitted, left: { tokens: 5000 } }
