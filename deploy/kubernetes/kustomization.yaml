# The service and the Kubernetes bridge, in one cluster. See README.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: schedmetrics
resources:
  - namespace.yaml
  - service
  - bridge
# With the Prometheus Operator, add this. Without it, see prometheus.yaml.
# components:
#   - monitoring
images:
  # Build the image, push it to your registry, and name it here.
  - name: schedmetrics
    newName: schedmetrics
    newTag: 0.1.0
configMapGenerator:
  # Any flag can be set here as its SCHEDMETRICS_* variable. A secret goes in a Secret of the same name.
  - name: schedmetrics
    behavior: merge
    literals:
      - SCHEDMETRICS_BOOTSTRAP_SERVERS=kafka:9092
  - name: schedmetrics-bridge
    behavior: merge
    literals:
      - SCHEDMETRICS_BOOTSTRAP_SERVERS=kafka:9092
      # The `cluster` label. The bridge refuses to start until it is set, so that two clusters cannot blend.
      - SCHEDMETRICS_CLUSTER=
