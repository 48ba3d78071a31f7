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
          - { labels: '{instance="sick"}', value: 10 }
