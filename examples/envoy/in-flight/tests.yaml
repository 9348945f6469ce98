tests:
  - name: a client has 3 requests in flight, and a fourth when one has ended
    calls:
      - { at: 0s, send: &ann [client=ann], report: 0, report_after: 1s, expect: admitted }
      - { at: 0s, send: *ann, times: 3, admitted: 2, by: client }
      - { at: 1s, send: *ann, expect: admitted, left: 0 }

  - name: two places are kept for critical requests
    calls:
      - { send: [pool=all, pool=non_critical], times: 20, admitted: 8, by: non-critical }
      - { send: [pool=all], times: 20, admitted: 2, by: fleet }

  - name: a request whose end is never reported is forgotten after the hold timeout
    calls:
      - { at: 0s, send: *ann, times: 3, expect: admitted }
      - { at: 19s, send: *ann, expect: refused }
      - { at: 21s, send: *ann, expect: admitted }
