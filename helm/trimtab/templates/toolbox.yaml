{{- define "trimtab.toolboxPod" -}}
metadata:
  annotations:
    checksum/settings: {{ include "trimtab.settingsChecksum" . }}
spec:
  serviceAccountName: {{ .Release.Name }}-runner
  terminationGracePeriodSeconds: 1
  {{- include "trimtab.pod" . | nindent 2 }}
  containers:
    - name: toolbox
      {{- include "trimtab.container" (list . "light") | nindent 6 }}
      command: [sleep, infinity]
      envFrom:
        {{- include "trimtab.envFrom" . | nindent 8 }}
      resources: {{ toJson .Values.toolbox.resources }}
      volumeMounts:
        {{- include "trimtab.mounts" . | nindent 8 }}
        {{- include "trimtab.tokenMount" . | nindent 8 }}
  volumes:
    {{- include "trimtab.volumes" . | nindent 4 }}
    {{- /* For `trimtab doctor`, which starts pods to probe the network. */}}
    {{- include "trimtab.tokenVolume" . | nindent 4 }}
{{- end }}

{{- if .Values.toolbox.enabled }}
{{ include "trimtab.deployment" (list . "toolbox" (include "trimtab.toolboxPod" .)) }}
{{- end }}
