{{- if .Values.rbac.orchestrators -}}
# What Airflow's KubernetesPodOperator needs to run a step's pod and follow it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "trimtab.metadata" (list . "orchestrator" "run") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "trimtab.metadata" (list . "orchestrator" "run") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-orchestrator}
subjects:
  {{- range .Values.rbac.orchestrators }}
  - {kind: ServiceAccount, name: {{ quote .name }}, namespace: {{ quote .namespace }}}
  {{- end }}
{{- end }}
