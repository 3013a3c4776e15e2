{{- define "trimtab.sweeperPod" -}}
metadata: {}
spec:
  serviceAccountName: {{ .Release.Name }}-sweeper
  {{- include "trimtab.pod" . | nindent 2 }}
  containers:
    - name: sweeper
      {{- include "trimtab.container" (list . "light") | nindent 6 }}
      command: [python, -m, trimtab.workers.kubernetes.sweeper, {{ quote .Release.Name }}]
      resources:
        requests: {cpu: 10m, memory: 192Mi}
      volumeMounts:
        {{- include "trimtab.tokenMount" . | nindent 8 }}
  volumes:
    {{- include "trimtab.tokenVolume" . | nindent 4 }}
{{- end }}

{{- if dig "sweeper" "enabled" true .Values.AsMap }}
# Removes the release's pods that a dead node left behind, which would hold up their run and every later one.
{{ include "trimtab.deployment" (list . "sweeper" (include "trimtab.sweeperPod" .)) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "trimtab.metadata" (list . "sweeper" "sweeper") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "trimtab.metadata" (list . "sweeper" "sweeper") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "trimtab.metadata" (list . "sweeper" "sweeper") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-sweeper}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}-sweeper, namespace: {{ quote .Release.Namespace }}}
{{- end }}
