apiVersion: v1
kind: ServiceAccount
metadata:
  name: schedmetrics-bridge
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: schedmetrics-bridge
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: schedmetrics-bridge
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: schedmetrics-bridge}
subjects:
  - {kind: ServiceAccount, name: schedmetrics-bridge}
