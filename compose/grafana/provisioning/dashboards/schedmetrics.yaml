apiVersion: 1
providers:
  - name: schedmetrics
    type: file
    options: {path: /etc/grafana/dashboards}
