# Sample rules for Prometheus, over what `trimtab metrics` gives. See docs/monitoring.md.
groups:
  - name: trimtab
    rules:
      - alert: TrimtabRunFailed
        expr: trimtab_run_status{status="failed"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The last run of {{ $labels.pipeline }} failed.
      - alert: TrimtabRunRejected
        expr: trimtab_run_status{status="rejected"} == 1
        labels: {severity: warning}
        annotations:
          summary: A check rejected the last run of {{ $labels.pipeline }}.
      # The next run has twice the last one's time, and an hour more.
      - alert: TrimtabRunMissed
        expr: >-
          time() - trimtab_run_next_due_timestamp_seconds
          > 3600 + 2 * (sum without (step) (trimtab_run_step_seconds) or 0 * trimtab_run_next_due_timestamp_seconds)
        labels: {severity: warning}
        annotations:
          summary: A scheduled run of {{ $labels.pipeline }} has not ended.
      - alert: TrimtabMetricsAbsent
        expr: absent(trimtab_run_status)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Prometheus sees no run, so the other rules cannot fire.
