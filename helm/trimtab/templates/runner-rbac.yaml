apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "trimtab.metadata" (list . "runner" "run") | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
---
# What the train step needs to fence its workers, start them, watch them and remove them.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "trimtab.metadata" (list . "runner" "run") | nindent 2 }}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, delete]}
  - {apiGroups: [""], resources: [services], verbs: [create, list, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  {{- if .Values.rbac.sparkExecutors }}
  - {apiGroups: [""], resources: [pods, configmaps], verbs: [create, get, list, watch, patch, delete, deletecollection]}
  {{- /* Spark asks to remove these when it stops, though it has made none. */}}
  - {apiGroups: [""], resources: [services, persistentvolumeclaims], verbs: [list, deletecollection]}
  {{- end }}
  {{- if .Values.networkPolicy.enabled }}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, list, delete]}
  {{- end }}
  {{- range .Values.rbac.extraRules }}
  - {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "trimtab.metadata" (list . "runner" "run") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-runner}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}-runner, namespace: {{ quote .Release.Namespace }}}
