# Prometheus's alert rules for a scrape job named "piecework". See docs/monitoring.md.
groups:
  - name: piecework
    rules:
      - alert: PieceworkDown
        expr: up{job="piecework"} == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} does not answer scrapes."}

      - alert: PieceworkWithoutDatabase
        expr: piecework_database_up == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} cannot reach PostgreSQL."}

      # A scrape then reaches a different worker each time, so the label must not count.
      - alert: PieceworkWithoutNats
        expr: min without (worker) (piecework_nats_up) == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} cannot reach NATS."}

      - alert: PieceworkFailingRequests
        expr: sum by (job) (rate(piecework_refusals_total{code="internal_error"}[5m])) > 0
        labels: {severity: ticket}
        annotations: {summary: "Requests meet internal errors. The log has the cause."}

      - alert: PieceworkTurningAway
        expr: >
          sum by (job) (rate(piecework_request_seconds_count{status="503", route=~"/v1/.*"}[5m]))
          / sum by (job) (rate(piecework_request_seconds_count{route=~"/v1/.*"}[5m])) > 0.05
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Over 5% of requests get 503. piecework_refusals_total says why."}

      - alert: PieceworkFailingTasks
        expr: >
          sum by (job) (rate(piecework_task_seconds_count{status="failed"}[15m]))
          / sum by (job) (rate(piecework_task_seconds_count[15m])) > 0.2
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "Over 20% of tasks fail."}

      - alert: PieceworkSlowCommits
        expr: >
          histogram_quantile(0.99,
            sum by (job, le) (rate(piecework_commit_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "PostgreSQL is slow to commit. Look at its disk and its locks."}

      - alert: PieceworkBusyWorker
        expr: histogram_quantile(0.9, rate(piecework_loop_lag_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "A worker of {{ $labels.instance }} is short of CPU."}

      - alert: PieceworkWorkerMissing
        expr: piecework_worker_up == 0
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "Worker {{ $labels.worker }} of {{ $labels.instance }} is silent."}

      - alert: PieceworkChoreFailing
        expr: max by (job, chore) (piecework_chore_failing) == 1
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.chore }} keeps failing. The log has the cause."}

      - alert: PieceworkQueueLate
        expr: max by (job, queue) (piecework_backlog_overdue_seconds) > 300
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "The queue of {{ $labels.queue }} is over five minutes behind."}

      - alert: PieceworkStripeEventsWaiting
        expr: max by (job) (piecework_backlog{queue="stripe_events"}) > 0
        for: 30m
        labels: {severity: ticket}
        annotations: {summary: "Events of Stripe's are not handled, so a payment may be missing."}

      - alert: PieceworkFailedUndo
        expr: max by (job) (piecework_failed_undos) > 0
        labels: {severity: ticket}
        annotations: {summary: "A step's effects could not be reversed, and wait for the operator."}

      - alert: PieceworkQuarantineWaiting
        expr: max by (job) (piecework_quarantines_waiting) > 0
        labels: {severity: ticket}
        annotations: {summary: "A quarantine or an appeal waits for the operator."}
