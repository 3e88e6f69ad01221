apiVersion: v1
kind: Namespace
metadata:
  name: pmuagent
  # The other Pod Security levels allow neither hostPID nor the capabilities.
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pmuagent
---
# Only --pods-url needs these two.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pmuagent
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pmuagent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pmuagent}
subjects:
  - {kind: ServiceAccount, name: pmuagent}
