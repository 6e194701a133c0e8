apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: schedmetrics
labels:
  - pairs: {app.kubernetes.io/name: schedmetrics, app.kubernetes.io/component: bridge}
    includeSelectors: true
resources:
  - rbac.yaml
  - deployment.yaml
configMapGenerator:
  - name: schedmetrics-bridge
    literals:
      - SCHEDMETRICS_TOPIC=scheduler-events
      - SCHEDMETRICS_LOG_FORMAT=json
