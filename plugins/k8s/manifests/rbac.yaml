# Each rule names what needs it. Delete those that your run does without.
apiVersion: v1
kind: Namespace
metadata:
  name: gepa
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gepa-stoppers
  namespace: gepa
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gepa-stoppers
  namespace: gepa
rules:
  # k8s_configmap
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [gepa-stoppers]
    verbs: [list, watch]
  # k8s_pod. To find this pod and its Job, k8s_job and k8s_events need list.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # k8s_job
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  # k8s_events
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gepa-stoppers
  namespace: gepa
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: gepa-stoppers
subjects:
  - kind: ServiceAccount
    name: gepa-stoppers
    namespace: gepa
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gepa-stoppers-nodes
rules:
  # k8s_node. Nodes are in no namespace, so a Role cannot grant this.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gepa-stoppers-nodes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gepa-stoppers-nodes
subjects:
  - kind: ServiceAccount
    name: gepa-stoppers
    namespace: gepa
