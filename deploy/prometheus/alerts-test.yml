# promtool test rules alerts-test.yml
rule_files: [alerts.yml]
evaluation_interval: 30s
tests:
  - name: a fence alerts only once progress stops
    interval: 30s
    input_series:
      - { series: 'quorate_run_fenced{vhost="v",run="r"}', values: 1x20 }
      - { series: 'quorate_run_outage_seconds{vhost="v",run="r"}', values: 0+30x20 }
      - { series: 'quorate_run_progress{vhost="v",run="r"}', values: 0+100x10 1000x9 }
    promql_expr_test:
      - { expr: count(ALERTS), eval_time: 5m, exp_samples: [] }
      - { expr: 'count(ALERTS{alertname="QuorateFencedAndStalled"})', eval_time: 8m, exp_samples: [{ value: 1 }] }

  - name: the agents speak for a coordinator that is down
    interval: 30s
    input_series:
      - { series: 'quorate_agent_fenced{cluster="c",vhost="v",run="r"}', values: 1x20 }
      - { series: 'up{cluster="c",job="quorate"}', values: 1x10 0x9 }
    promql_expr_test:
      - { expr: count(ALERTS), eval_time: 5m, exp_samples: [] }
      - expr: 'count(ALERTS{alertname="QuorateFencedWithoutCoordinator",alertstate="firing"})'
        eval_time: 8m
        exp_samples: [{ value: 1 }]
