# For the Prometheus Operator 0.65 or later. Add the labels that your Prometheus selects these by.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - scrapes.yaml
