# Every replica serves the same totals. A ServiceMonitor would scrape each pod and so count them twice.
apiVersion: monitoring.coreos.com/v1alpha1
kind: ScrapeConfig
metadata:
  name: schedmetrics-totals
spec:
  metricsPath: /metrics/totals
  honorLabels: true
  staticConfigs:
    - targets: ["schedmetrics.schedmetrics.svc:9477"]
  relabelings:
    - {targetLabel: job, replacement: schedmetrics-totals}
---
# Finds pods whether they are ready or not, so a replica that is catching up still shows its lag.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: schedmetrics
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: schedmetrics}
  podMetricsEndpoints:
    - port: http
      path: /metrics/self
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_container_name], targetLabel: job, replacement: schedmetrics-$1}
