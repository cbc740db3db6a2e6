# For promtool. In each test, the loop "bad" must raise the alert, and the loop "good" must not.
rule_files: [../../../examples/monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'up{instance="bad", job="simduct"}', values: 1 0x5 }
      - { series: 'up{instance="good", job="simduct"}', values: 1 0 1x4 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SimductDown", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'simduct_loop_busy_seconds{instance="bad"}', values: 0+60x3 }
      - { series: 'simduct_loop_busy_seconds{instance="good"}', values: 0 60 100 0 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SimductStuck", alertstate="firing"})
        eval_time: 3m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'simduct_source_silence_seconds{instance="bad", stream="bars"}', values: 0+60x11 }
      - { series: 'simduct_source_silence_seconds{instance="good", stream="bars"}', values: 50x11 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SimductSilent", alertstate="firing"})
        eval_time: 11m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'simduct_source_lag_seconds{instance="bad", stream="bars"}', values: 400x20 }
      - { series: 'simduct_source_lag_seconds{instance="good", stream="bars"}', values: 0+60x20 }
      - { series: 'simduct_source_silence_seconds{instance="bad", stream="bars"}', values: 1x20 }
      - { series: 'simduct_source_silence_seconds{instance="good", stream="bars"}', values: 0+60x20 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SimductLagging", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'simduct_events_total{instance="bad", stream="bars"}', values: 0+1000x15 }
      - { series: 'simduct_events_total{instance="good", stream="bars"}', values: 0+1000x15 }
      - { series: 'simduct_events_aside_total{instance="bad", stream="bars", cause="late"}', values: 0+20x15 }
      - { series: 'simduct_events_aside_total{instance="good", stream="bars", cause="late"}', values: 0+5x15 }
      - { series: 'simduct_events_aside_total{instance="good", stream="bars", cause="duplicate"}', values: 0+500x15 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SimductBadEvents", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'simduct_decision_latency_seconds_bucket{instance="bad", le="1.0"}', values: 0+90x20 }
      - { series: 'simduct_decision_latency_seconds_bucket{instance="good", le="1.0"}', values: 0+1000x20 }
      - { series: 'simduct_decision_latency_seconds_bucket{instance="bad", le="2.5"}', values: 0+100x20 }
      - { series: 'simduct_decision_latency_seconds_bucket{instance="good", le="2.5"}', values: 0+1001x20 }
      - { series: 'simduct_decision_latency_seconds_bucket{instance="bad", le="+Inf"}', values: 0+100x20 }
      - { series: 'simduct_decision_latency_seconds_bucket{instance="good", le="+Inf"}', values: 0+1001x20 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SimductSlow", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'simduct_outcomes_total{instance="bad", kind="click"}', values: 5x70 }
      - { series: 'simduct_outcomes_total{instance="good", kind="click"}', values: 5x70 }
      - { series: 'simduct_outcomes_total{instance="bad", kind="payment"}', values: 0x70 }
      - { series: 'simduct_outcomes_total{instance="good", kind="payment"}', values: 0+1x70 }
      - { series: 'simduct_pending_outcomes{instance="bad"}', values: 0+9x70 }
      - { series: 'simduct_pending_outcomes{instance="good"}', values: 0+9x70 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SimductNoOutcomes", alertstate="firing"})
        eval_time: 70m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'simduct_decisions_total{instance="bad"}', values: 0+100x15 }
      - { series: 'simduct_decisions_total{instance="good"}', values: 0+100x15 }
      - { series: 'simduct_refusals_total{instance="bad", reason="risk"}', values: 0+6x15 }
      - { series: 'simduct_refusals_total{instance="good", reason="risk"}', values: 0+4x15 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SimductRefusing", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'simduct_orders_total{instance="bad", status="unknown"}', values: 0 0 1 }
      - { series: 'simduct_orders_total{instance="good", status="unknown"}', values: 3 3 3 }
      - { series: 'simduct_orders_total{instance="bad", status="sent"}', values: 0+9x2 }
      - { series: 'simduct_orders_total{instance="good", status="sent"}', values: 0+9x2 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SimductOrdersLost", alertstate="firing"})
        eval_time: 2m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'simduct_drift{instance="bad", signal="rsi", measure="mean"}', values: 0.9x20 }
      - { series: 'simduct_drift{instance="good", signal="rsi", measure="mean"}', values: 0.9x10 0.5 0.9x9 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SimductDrifting", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'simduct_fallbacks_total{instance="bad", cause="stale"}', values: 0x14 1 }
      - { series: 'simduct_fallbacks_total{instance="good", cause="stale"}', values: 0 1x14 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SimductFellBack", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'simduct_safe{instance="bad"}', values: 1x35 }
      - { series: 'simduct_safe{instance="good"}', values: 1x20 0 1x14 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SimductStaysSafe", alertstate="firing"})
        eval_time: 35m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'simduct_learner_up{instance="bad", folder="learned"}', values: 1 0 }
      - { series: 'simduct_learner_up{instance="good", folder="learned"}', values: 1 1 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SimductLearnerDown", alertstate="firing"})
        eval_time: 1m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'simduct_dropping{instance="bad", stream="bars"}', values: 0 0 1 }
      - { series: 'simduct_dropping{instance="good", stream="bars"}', values: 1 0 0 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SimductDropping", alertstate="firing"})
        eval_time: 2m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
