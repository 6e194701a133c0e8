apiVersion: v1
kind: Namespace
metadata:
  name: schedmetrics
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
