groups:
  - name: jangate
    rules:
      - alert: JangateDown
        expr: up{job="jangate"} == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: The gateway cannot be scraped }
      - alert: JangateRuntimeCannotStart
        expr: jangate_pool_failing == 1
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "A profile's children fail at start; the log has the cause" }
      - alert: JangatePoolNearlyFull
        expr: sum by (instance) (jangate_leases) / sum by (instance) (jangate_pool_max) > 0.9
        for: 5m
        labels: { severity: warning }
        annotations: { summary: Over 90% of pool.max is leased }
      - alert: JangateRefusingForCapacity
        expr: rate(jangate_refusals_total{kind="no_capacity"}[5m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: Clients are being turned away }
      - alert: JangateTurnsFailing
        expr: >-
          sum by (instance, profile) (rate(jangate_turns_total{outcome="error"}[5m]))
          / sum by (instance, profile) (rate(jangate_turns_total[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: Over 10% of turns end in an error }
      - alert: JangateSlowFirstToken
        expr: >-
          histogram_quantile(0.95,
          sum by (instance, profile, le) (rate(jangate_time_to_first_token_seconds_bucket[5m]))) > 10
        for: 10m
        labels: { severity: warning }
        annotations: { summary: One turn in twenty waits over 10 s for its first token }
      # A provider is tried again after each cooldown, so the gauge may dip while it is still down.
      - alert: JangateProviderFailing
        expr: max_over_time(jangate_provider_failing[2m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "A provider keeps failing, so its requests are refused or go to a fallback" }
      - alert: JangateProviderQueueLong
        expr: avg_over_time(jangate_provider_queue[2m]) > avg_over_time(jangate_provider_requests[2m]) / 2
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Requests queue for a provider, over half as many as its max_concurrent lets through" }
      - alert: JangateStoreFailing
        expr: rate(jangate_store_errors_total[3m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "The store is full or failing, so new runs are refused; the log has the cause" }
      - alert: JangatePostgresDown
        expr: jangate_postgres_up == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "A node cannot reach Postgres, so it refuses runs and chats, and its limits are its own" }
      - alert: JangateBuffersNearlyFull
        expr: jangate_buffered_bytes / jangate_buffer_limit_bytes > 0.8
        for: 5m
        labels: { severity: warning }
        annotations: { summary: Over 80% of limits.total_buffer is in use }
      - alert: JangateReloadFailed
        expr: jangate_config_last_reload_successful == 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The last reload failed, and the next start may fail too; the log has the cause" }
