# They expect scrape jobs whose names start with "schedmetrics". Test them with `promtool test rules alerts.test.yml`.
groups:
  - name: schedmetrics
    rules:
      - alert: SchedmetricsTotalsMissing
        expr: up{job="schedmetrics-totals"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica serves the totals at {{ $labels.instance }}.
          action: Open /readyz on a replica for the reason. Events wait in Kafka, so none is lost within its retention.

      - alert: SchedmetricsTotalsWithheld
        expr: schedmetrics_totals_withheld == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot show that its totals are current."
          action: Read the reason on its status page. It is usually a lost connection to Kafka or a missing permission.

      - alert: SchedmetricsDown
        expr: up{job=~"schedmetrics.*", job!="schedmetrics-totals"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          action: Read the end of its log, and check whether it ran out of memory.

      - alert: SchedmetricsStalled
        # A stall that a restart or a new client clears for a moment is still a stall.
        expr: max_over_time(schedmetrics_stalled[2m]) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has unread events and makes no progress."
          action: Its /healthz names the partitions. Check that they have a leader and that the service may read them.

      - alert: SchedmetricsLagging
        # Without the instance, so that a partition that changes its owner stays one alert.
        expr: max without (instance, pod) (schedmetrics_consumer_lag) > 100000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The totals are far behind partition {{ $labels.partition }} of {{ $labels.topic }}.
          action: If its owner uses a whole core, add replicas, and partitions if each replica has only one.

      - alert: SchedmetricsRejectingEvents
        expr: |
          sum without (outcome) (rate(schedmetrics_events_total{outcome="rejected"}[10m]))
            / sum without (outcome) (rate(schedmetrics_events_total{outcome=~"counted|rejected"}[10m])) > 0.001
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: More than one event in a thousand is rejected.
          action: The status page gives the reasons. Mend the publisher or the rule, and send the events again.

      - alert: SchedmetricsSeriesLimit
        expr: max without (instance, pod) (schedmetrics_series / schedmetrics_series_limit) >= 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.metric }} is at or near its series limit."
          action: Drop the label that keeps growing, or give the rule an expire_after or a higher max_series.

      - alert: SchedmetricsEventsMissed
        # Not increase(): this counter is born with its first loss, and that often follows a long gap in the scrapes.
        expr: |
          schedmetrics_missed_records_total
            > (last_over_time(schedmetrics_missed_records_total[7d] offset 1h) or schedmetrics_missed_records_total * 0)
        labels: {severity: critical}
        annotations:
          summary: Kafka deleted records of {{ $labels.topic }} before they were counted.
          action: The totals lack them for good. Make the topic's retention longer than your longest outage.

      - alert: SchedmetricsClusterSilent
        expr: time() - schedmetrics_last_event_timestamp_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No event has come from {{ or $labels.cluster "the unnamed cluster" }} for 20 minutes.
          action: Check its bridge or publisher. If the cluster is gone for good, run `schedmetrics reset --label cluster=NAME`.

      - alert: SchedmetricsRulesBroken
        expr: schedmetrics_rules_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot load its rule files, so older rules still run."
          action: Run `schedmetrics check` on the files, and mend them before the next restart.
