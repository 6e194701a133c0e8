# Scrape jobs for a Prometheus in the cluster that the Prometheus Operator does not manage.
scrape_configs:
  # One target, the Service: every replica serves the same totals, so scraping each would count them twice.
  - job_name: schedmetrics-totals
    metrics_path: /metrics/totals
    honor_labels: true
    static_configs:
      - targets: ["schedmetrics.schedmetrics.svc:9477"]

  # Every pod, ready or not, so a replica that is catching up still shows its lag.
  - job_name: schedmetrics
    metrics_path: /metrics/self
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [schedmetrics]}
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_name, __meta_kubernetes_pod_container_port_name]
        regex: schedmetrics;http
        action: keep
      - {source_labels: [__meta_kubernetes_pod_container_name], target_label: job, replacement: schedmetrics-$1}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
