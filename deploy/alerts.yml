# Prometheus alert rules. Each replica reports the totals of all replicas, so the rules use `max`.
groups:
  - name: sluis
    rules:
      - alert: SluisDown
        expr: absent(sluis_daemons > 0)
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "No daemon is ready, or its database is unreachable"
          runbook: docs/runbooks.md#no-daemon
      - alert: SluisThrottled
        expr: >-
          max by (endpoint) (rate(sluis_requests_total{class="throttled"}[10m]))
          / max by (endpoint) (sum without (class) (rate(sluis_requests_total[10m]))) > 0.05
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "Over 5% of the responses of {{ $labels.endpoint }} are throttled"
          runbook: docs/runbooks.md#rate-limiting
      - alert: SluisThrottlingHold
        expr: max by (scope) (sluis_holds{cause="throttling",lifting="false"}) > 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.scope }} is throttled repeatedly"
          runbook: docs/runbooks.md#rate-limiting
      - alert: SluisStalled
        expr: max by (scope) (sluis_holds{cause="stalled",lifting="false"}) > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.scope }} has had no capacity since it was throttled"
          runbook: docs/runbooks.md#rate-limiting
      - alert: SluisContractChanged
        expr: max by (scope) (sluis_holds{cause="contract_changed",lifting="false"}) > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.scope }} reports limits that differ from the configuration"
          runbook: docs/runbooks.md#rate-limiting
      - alert: SluisOutage
        expr: max by (scope) (sluis_holds{cause="outage",lifting="false"}) > 0
        for: 10m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.scope }} is down"
          runbook: docs/runbooks.md#outage
      - alert: SluisPlanUsedUp
        expr: max by (scope) (sluis_holds{cause="quota_exhausted",lifting="false"}) > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.scope }} has exhausted its quota"
          runbook: docs/runbooks.md#quota-exhausted
      - alert: SluisCredentialLost
        expr: max by (scope) (sluis_holds{cause="unauthorized",lifting="false"}) > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.scope }} rejects the credentials"
          runbook: docs/runbooks.md#lost-credential
      - alert: SluisWritesRefused
        expr: max by (scope) (sluis_holds{cause="invalid_run",lifting="false"}) > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.scope }} rejected several consecutive writes"
          runbook: docs/runbooks.md#rejected-writes
      - alert: SluisErrorLimit
        expr: max by (scope) (sluis_holds{cause="error_limit",lifting="false"}) > 0
        for: 1m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.scope }} has exhausted its error budget"
          runbook: docs/runbooks.md#rejected-writes
      - alert: SluisAmountCeiling
        expr: max by (scope) (sluis_holds{cause="amount_ceiling",lifting="false"}) > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.scope }} has reached its amount ceiling"
          runbook: docs/runbooks.md#reconciliation-differences
      - alert: SluisUnreconciled
        expr: max by (scope) (sluis_holds{cause="unreconciled",lifting="false"}) > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.scope }} has unreconciled totals"
          runbook: docs/runbooks.md#reconciliation-differences
      - alert: SluisRestored
        expr: max by (scope) (sluis_holds{cause="restored",lifting="false"}) > 0
        for: 0m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.scope }} is held: the ledger may be a copy"
          runbook: docs/runbooks.md#restore
      - alert: SluisStageFailed
        expr: max by (scope) (sluis_holds{cause="stage_failed",lifting="false"}) > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.scope }} failed a stage of its resume"
          runbook: docs/runbooks.md#resume
      - alert: SluisStillPaused
        expr: max by (scope) (sluis_holds{cause="paused",lifting="false"}) > 0
        for: 4h
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.scope }} is still paused"
          runbook: docs/runbooks.md#resume
      - alert: SluisWritesInDoubt
        expr: max(sluis_writes_in_doubt) > 0
        for: 30m
        labels: { severity: ticket }
        annotations:
          summary: "Writes have been in doubt for half an hour"
          runbook: docs/runbooks.md#unknown-write
      - alert: SluisDuplicate
        expr: max(sluis_duplicate_targets) > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "A provider has a duplicate object"
          runbook: docs/runbooks.md#reconciliation-differences
      - alert: SluisReconciliationIncomplete
        expr: max by (reconciliation) (sluis_reconciliation_incomplete) > 0
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.reconciliation }} cannot be completed"
          runbook: docs/runbooks.md#reconciliation-differences
      - alert: SluisReviewOverdue
        expr: max by (owner, cause) (sluis_review_items_overdue) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.owner }} has overdue review items for {{ $labels.cause }}"
          runbook: docs/runbooks.md#overdue-review
      - alert: SluisLiveQueueOld
        expr: max by (operation) (sluis_queue_age_seconds{pool="live"}) > 3600 unless on () sluis_holds
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "A live action of {{ $labels.operation }} is over an hour old"
          runbook: docs/runbooks.md#slow-queue
      - alert: SluisOldSnapshot
        expr: max(sluis_snapshot_age_transactions) > 10000
        for: 30m
        labels: { severity: ticket }
        annotations:
          summary: "An open snapshot blocks vacuum"
          runbook: docs/runbooks.md#slow-queue
      - alert: SluisSourceSilent
        expr: min by (source) (sluis_source_silence_seconds{via="sweep"}) > 10800
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.source }} has not been swept for three hours"
          runbook: docs/runbooks.md#silent-source
