# For a scrape job called pmuagent.
groups:
  - name: pmuagent
    rules:
      - alert: PmuagentDown
        expr: up{job="pmuagent"} == 0
        for: 10m
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: PmuagentClosesNoWindows
        expr: time() - pmuagent_last_window_timestamp_seconds > 3 * pmuagent_window_interval_seconds
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} has stalled; restart it."
      - alert: PmuagentCannotWriteItsSpool
        expr: increase(pmuagent_spool_write_errors_total[15m]) > 0
        annotations:
          summary: "{{ $labels.instance }} cannot write windows, or only in the place of old ones; free some disk, or lower spool-size."
      - alert: PmuagentCannotPush
        expr: pmuagent_push_pending_windows * pmuagent_window_interval_seconds > 1200
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} is 20 minutes behind, and Pyroscope takes nothing after 60."
      - alert: PmuagentWindowsNotDelivered
        expr: increase(pmuagent_push_windows_total{result!="delivered"}[30m]) > 0
        annotations:
          summary: "Windows of {{ $labels.instance }} were {{ $labels.result }}; its log has the cause."
      - alert: PmuagentLosesStacks
        expr: >-
          rate(pmuagent_books_total{entry="lost"}[30m])
          > ignoring (entry) 0.01 * rate(pmuagent_books_total{entry="attributed"}[30m])
        for: 30m
        annotations:
          summary: "{{ $labels.instance }} finds no room for {{ $labels.event }}; raise map-entries."
      - alert: PmuagentStacksTruncated
        expr: >-
          rate(pmuagent_samples_total{stack="truncated"}[1h])
          > ignoring (stack) 0.25 * rate(pmuagent_samples_total{stack="complete"}[1h])
        for: 1h
        annotations:
          summary: "A fifth of the stacks on {{ $labels.instance }} are cut; run pmuagent doctor there."
      - alert: PmuagentOverBudget
        expr: pmuagent_sampling_slowdown_ratio > 1
        for: 1h
        annotations:
          summary: "{{ $labels.instance }} samples {{ $value }} times less often than asked."
      - alert: PmuagentPushMisconfigured
        expr: pmuagent_push_config_error == 1
        for: 5m
        annotations:
          summary: "The {{ $labels.destination }} server turns {{ $labels.instance }} away; check its URL, token and tenant."
      - alert: PmuagentServerAtSeriesLimit
        expr: increase(pmuagent_push_overflowed_series_total[30m]) > 0
        for: 30m
        annotations:
          summary: "Pyroscope has no room for the series of {{ $labels.instance }}; raise its limit, or lower max-series."
      - alert: PmuagentReloadFailed
        expr: pmuagent_config_last_reload_successful == 0
        for: 10m
        annotations:
          summary: "{{ $labels.instance }} runs an old configuration, and would not start with its file."
      - alert: PmuagentLostItsPmu
        expr: pmuagent_events_substituted > 0 and pmuagent_events_substituted offset 1d == 0
        annotations:
          summary: "{{ $labels.instance }} had a PMU yesterday, and now samples a clock in the place of cycles."
