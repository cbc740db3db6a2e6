# The times suit a stream with an event a minute or more. Lengthen them for a slower one.
groups:
  - name: simduct
    rules:
      - alert: SimductDown
        expr: up{job="simduct"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The loop does not answer. The same command goes on from its ledger.

      - alert: SimductStuck
        expr: simduct_loop_busy_seconds > 120
        labels: { severity: critical }
        annotations:
          summary: One batch has taken over two minutes. Look at the disk, the executor and the task's functions.

      - alert: SimductSilent
        expr: simduct_source_silence_seconds > 600
        labels: { severity: critical }
        annotations:
          summary: The stream {{ $labels.stream }} has brought nothing for ten minutes.

      - alert: SimductLagging
        expr: simduct_source_lag_seconds - simduct_source_silence_seconds > 300
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The events of {{ $labels.stream }} are over five minutes old when they are used.

      - alert: SimductBadEvents
        expr: |
          rate(simduct_events_aside_total{cause!="duplicate"}[10m])
            > ignoring (cause) group_left () 0.01 * rate(simduct_events_total[10m])
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of {{ $labels.stream }} is {{ $labels.cause }}. The ledger's table "aside" has those events.

      - alert: SimductDropping
        expr: simduct_dropping == 1
        labels: { severity: critical }
        annotations:
          summary: Much of {{ $labels.stream }} is being set aside. The ledger's tables "journal" and "aside" say why.

      - alert: SimductSlow
        expr: histogram_quantile(0.99, rate(simduct_decision_latency_seconds_bucket[10m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of the batches take more than a second.

      - alert: SimductNoOutcomes
        expr: |
          sum without (kind) (increase(simduct_outcomes_total[1h])) == 0
            and delta(simduct_pending_outcomes[1h]) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Ever more decisions wait, and no outcome has come for an hour.

      - alert: SimductRefusing
        expr: |
          rate(simduct_refusals_total[10m])
            > ignoring (reason) group_left () 0.05 * rate(simduct_decisions_total[10m])
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The sandbox refuses over 5% of the actions, for {{ $labels.reason }}.

      - alert: SimductOrdersLost
        expr: increase(simduct_orders_total{status!="sent"}[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: Orders are {{ $labels.status }}. The ledger's table "orders" has them.

      - alert: SimductDrifting
        expr: simduct_drift > 0.8
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The {{ $labels.measure }} of {{ $labels.signal }} is near its limit, or past it.

      - alert: SimductFellBack
        expr: increase(simduct_fallbacks_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The safe policy took over, for the cause {{ $labels.cause }}. The ledger's table "journal" says why.

      - alert: SimductStaysSafe
        expr: simduct_safe == 1 or simduct_frozen_keys > 0
        for: 30m
        labels: { severity: critical }
        annotations:
          summary: The safe policy has been deciding for half an hour, for all keys or for a frozen one.

      - alert: SimductLearnerDown
        expr: simduct_learner_up == 0
        labels: { severity: warning }
        annotations:
          summary: The learner has stopped, and the loop goes on without it.
