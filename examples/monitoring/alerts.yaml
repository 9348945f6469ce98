# Prometheus alert rules for Weir. They expect a scrape job named `weir`.
groups:
  - name: weir
    rules:
      - alert: WeirNodeDown
        expr: up{job="weir"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: WeirStoreDown
        expr: max by (job, shard) (weir_store_breaker_open) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "A node cannot reach Redis at {{ $labels.shard }}."
          description: Limits on that shard follow on_store_failure, which by default lets Envoy admit everything.

      - alert: WeirStoreSaturated
        expr: >-
          sum by (job) (rate(weir_store_shed_total[1m]) + rate(weir_store_late_total[1m]))
          / sum by (job) (rate(ratelimit_service_total_requests[1m])) > 0.01
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Redis is too slow for {{ $value | humanizePercentage }} of calls."
          description: Those follow on_store_failure. Add a shard if Redis is busy; raise Envoy's timeout if it is far away.

      - alert: WeirCallsAbandoned
        expr: >-
          sum by (job) (rate(weir_abandoned_calls_total[1m]))
          / sum by (job) (rate(ratelimit_service_total_requests[1m])) > 0.01
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Envoy gives up on {{ $value | humanizePercentage }} of calls before Weir gets to them."
          description: Envoy admits those requests unchecked, or answers 500 under failure_mode_deny. Add nodes or threads.

      - alert: WeirCallsRejected
        expr: sum by (job, scope) (rate(weir_rejected_total[1m])) > 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "The gRPC port ends a {{ $labels.scope }} for a protocol error {{ $value | humanize }} times a second."
          description: Envoy admits those requests unchecked, or answers 500 under failure_mode_deny. Weir's log has the cause.

      - alert: WeirWorkersBusy
        expr: avg by (job) (avg_over_time(weir_worker_busy_percent[5m])) > 70
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The nodes' busiest threads are {{ $value | humanize }}% busy. Add nodes or threads."

      - alert: WeirAnswersWithoutStore
        expr: sum by (job, policy) (rate(weir_failure_answers_total[5m])) > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanize }} checks a second are answered by on_store_failure: {{ $labels.policy }}."

      - alert: WeirErrors
        expr: >-
          sum by (job) (rate(ratelimit_service_should_rate_limit_error[5m]))
          / sum by (job) (rate(ratelimit_service_total_requests[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls fail."
          description: Envoy admits those requests unchecked, or answers 500 under failure_mode_deny.

      - alert: WeirSlow
        expr: >-
          histogram_quantile(0.99, sum by (job, le) (rate(ratelimit_service_response_time_seconds_bucket[5m])))
          > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The slowest 1% of calls take over {{ $value | humanizeDuration }}. Envoy waits 20 ms by default."

      - alert: WeirRulesRejected
        expr: weir_rules_held_back > 0 or on (job, instance) weir_rules_load_failing > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} rejected {{ or $labels.file `new rules` }} and keeps the last good rules. Its log has the cause."

      - alert: WeirAmendmentUnmatched
        expr: weir_amendments_unmatched > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "An amendment on {{ $labels.instance }} matches no rule. The gateway may have renumbered its rules."

      - alert: WeirRulesDiffer
        expr: count by (job) (count by (job, version) (weir_rules_info)) > 1 or max by (job) (weir_rules_differ) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Nodes enforce different versions of the rules. `weir nodes` shows which runs which."

      - alert: WeirUnknownDomain
        expr: sum by (job, domain) (rate(ratelimit_service_rate_limit_domain_not_found[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Calls name the domain {{ $labels.domain }}, which has no rules, so nothing limits them."

      - alert: WeirRuleRefusesMost
        expr: >-
          sum by (job, domain, key1, key2) (
            rate(ratelimit_service_rate_limit_over_limit[5m]) - rate(ratelimit_service_rate_limit_shadow_mode[5m])
          ) / sum by (job, domain, key1, key2) (rate(ratelimit_service_rate_limit_total_hits[5m])) > 0.5
        for: 15m
        labels: { severity: info }
        annotations:
          summary: >-
            {{ $labels.domain }} {{ $labels.key1 }} {{ $labels.key2 }} refuses
            {{ $value | humanizePercentage }} of its hits. The refusal log names the clients.

      # A refused check of cost zero is no hit, so the alert above cannot see it.
      - alert: WeirRefusesMostCalls
        expr: >-
          sum by (job) (rate(weir_calls_total{verdict="refused"}[5m]))
          / sum by (job) (rate(weir_calls_total[5m])) > 0.5
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls are refused. The console names the clients."

      - alert: WeirReportsMissing
        expr: >-
          1 - sum by (job, limit) (rate(weir_settlements_total[15m]))
          / sum by (job, limit) (rate(weir_reservations_total[15m])) > 0.5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the reservations of {{ $labels.limit }} are never reported."
          description: They are charged their estimate, whatever they cost. `weir check --envoy` may find the cause.

      - alert: WeirReportsIgnored
        expr: sum by (job, reason) (rate(weir_ignored_reports_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Reports are ignored ({{ $labels.reason }}), so their estimates stay charged. The log says why."

      - alert: WeirUsageGap
        expr: sum by (job) (increase(weir_usage_gaps_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "The usage has a gap. `weir usage` says when and why."

      - alert: WeirUsageUnrecorded
        expr: sum by (job, reason) (increase(weir_usage_unrecorded_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanize }} metered units may be missing from the usage ({{ $labels.reason }})."

      - alert: WeirEventsDropped
        expr: sum by (job, reason) (increase(weir_events_dropped_total{reason!="log_full"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanize }} events did not reach the webhook ({{ $labels.reason }})."

      - alert: WeirWebhookBehind
        expr: min_over_time(weir_webhook_pending[15m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Events have been waiting for the webhook's receiver on {{ $labels.instance }}. A restart would lose them."

      - alert: WeirStateNotSaved
        expr: weir_state_saving_fails > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot save its usage and buckets, so a restart would lose them."

      - alert: WeirUnknownPlan
        expr: sum by (job, plan) (rate(weir_unknown_plans_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Clients have the plan {{ $labels.plan }}, which the rules lack, so they get the default amounts."

      - alert: WeirTableFull
        expr: rate(weir_store_evictions_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} drops buckets from its full table, so some clients start afresh."

      - alert: WeirRedisEvicts
        expr: max by (job) (increase(weir_store_redis_evictions_total[5m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Redis is full and evicted {{ $value | humanize }} keys in five minutes, so some clients start afresh."
