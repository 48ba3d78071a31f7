# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: every alert fires for a sick node, and none for a healthy one
    interval: 1m
    input_series:
      - { series: 'up{job="jangate",instance="sick"}', values: 0x20 }
      - { series: 'up{job="jangate",instance="well"}', values: 1x20 }
      - { series: 'jangate_pool_failing{instance="sick",profile="p"}', values: 1x20 }
      - { series: 'jangate_pool_failing{instance="well",profile="p"}', values: 0x20 }
      - { series: 'jangate_leases{instance="sick",profile="p"}', values: 95x20 }
      - { series: 'jangate_leases{instance="well",profile="p"}', values: 50x20 }
      - { series: 'jangate_pool_max{instance="sick"}', values: 100x20 }
      - { series: 'jangate_pool_max{instance="well"}', values: 100x20 }
      - { series: 'jangate_refusals_total{instance="sick",kind="no_capacity"}', values: 0+1x20 }
      - { series: 'jangate_refusals_total{instance="well",kind="forbidden"}', values: 0+1x20 }
      - { series: 'jangate_turns_total{instance="sick",profile="p",outcome="error"}', values: 0+1x20 }
      - { series: 'jangate_turns_total{instance="well",profile="p",outcome="error"}', values: 0+1x20 }
      - { series: 'jangate_turns_total{instance="well",profile="p",outcome="completed"}', values: 0+50x20 }
      - { series: 'jangate_time_to_first_token_seconds_bucket{instance="sick",le="20"}', values: 0+1x20 }
      - { series: 'jangate_time_to_first_token_seconds_bucket{instance="sick",le="+Inf"}', values: 0+1x20 }
      - { series: 'jangate_time_to_first_token_seconds_bucket{instance="well",le="1"}', values: 0+1x20 }
      - { series: 'jangate_time_to_first_token_seconds_bucket{instance="well",le="+Inf"}', values: 0+1x20 }
      - { series: 'jangate_buffered_bytes{instance="sick"}', values: 90x20 }
      - { series: 'jangate_buffered_bytes{instance="well"}', values: 10x20 }
      - { series: 'jangate_buffer_limit_bytes{instance="sick"}', values: 100x20 }
      - { series: 'jangate_buffer_limit_bytes{instance="well"}', values: 100x20 }
      - { series: 'jangate_provider_failing{instance="sick",provider="p"}', values: 1x20 }
      - { series: 'jangate_provider_failing{instance="well",provider="p"}', values: 0x20 }
      - { series: 'jangate_provider_queue{instance="sick",provider="p"}', values: 6x20 }
      - { series: 'jangate_provider_queue{instance="well",provider="p"}', values: 1x20 }
      - { series: 'jangate_provider_requests{instance="sick",provider="p"}', values: 8x20 }
      - { series: 'jangate_provider_requests{instance="well",provider="p"}', values: 8x20 }
      - { series: 'jangate_store_errors_total{instance="sick"}', values: 0+1x20 }
      - { series: 'jangate_store_errors_total{instance="well"}', values: 0x14 1x5 }
      - { series: 'jangate_postgres_up{instance="sick"}', values: 0x20 }
      - { series: 'jangate_postgres_up{instance="well"}', values: 1x20 }
      - { series: 'jangate_config_last_reload_successful{instance="sick"}', values: 0x20 }
      - { series: 'jangate_config_last_reload_successful{instance="well"}', values: 1x20 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 18m
        exp_samples:
          - { labels: '{instance="sick"}', value: 12 }
  - name: a provider's alerts outlast a dip, and ignore a blip
    interval: 1m
    input_series:
      - { series: 'jangate_provider_failing{provider="dips"}', values: 1 1 1 0 1 1 0 1 1 }
      - { series: 'jangate_provider_failing{provider="blip"}', values: 0x5 1 1 0 }
      - { series: 'jangate_provider_queue{provider="dips"}', values: 20 20 20 0 20 20 0 20 20 }
      - { series: 'jangate_provider_queue{provider="blip"}', values: 0x5 90 90 0 }
      - { series: 'jangate_provider_queue{provider="idle"}', values: 0x8 }
      - { series: 'jangate_provider_requests{provider="dips"}', values: 8x8 }
      - { series: 'jangate_provider_requests{provider="blip"}', values: 8x8 }
      - { series: 'jangate_provider_requests{provider="idle"}', values: 0x8 }
    promql_expr_test:
      - expr: count by (alertname, provider) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - { labels: '{alertname="JangateProviderFailing",provider="dips"}', value: 1 }
          - { labels: '{alertname="JangateProviderQueueLong",provider="dips"}', value: 1 }
