# Reaches ready replicas only. Scrape /metrics/totals through this address, once.
apiVersion: v1
kind: Service
metadata:
  name: schedmetrics
spec:
  ports:
    - {name: http, port: 9477, targetPort: http}
