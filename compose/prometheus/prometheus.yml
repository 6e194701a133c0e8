global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # One target, a name that reaches any replica. All serve the same totals, so a second would count them twice.
  - job_name: schedmetrics-totals
    metrics_path: /metrics/totals
    # Keeps `cluster`, and a rule's own `job` or `instance` label, as the events gave them.
    honor_labels: true
    static_configs:
      - targets: ["schedmetrics:9477"]

  - job_name: schedmetrics-service
    metrics_path: /metrics/self
    static_configs:
      - targets: ["replica-1:9477", "replica-2:9477"]
