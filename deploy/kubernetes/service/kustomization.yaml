apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: schedmetrics
labels:
  - pairs: {app.kubernetes.io/name: schedmetrics, app.kubernetes.io/component: service}
    includeSelectors: true
resources:
  - service.yaml
  - deployment.yaml
configMapGenerator:
  - name: schedmetrics
    literals:
      - SCHEDMETRICS_TOPIC=scheduler-events
      - SCHEDMETRICS_LOG_FORMAT=json
