{{- if .Values.toolbox.enabled -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "trimtab.metadata" (list . "toolbox" "toolbox") | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "trimtab.selector" (list . "toolbox") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "trimtab.labels" (list . "toolbox") | nindent 8 }}
      annotations:
        checksum/settings: {{ list (include (print .Template.BasePath "/env.yaml") .) (include "trimtab.runCredentials" .) | toJson | sha256sum }}
    spec:
      serviceAccountName: {{ .Release.Name }}-runner
      terminationGracePeriodSeconds: 1
      {{- include "trimtab.pod" . | nindent 6 }}
      containers:
        - name: toolbox
          {{- include "trimtab.container" (list . "light") | nindent 10 }}
          command: [sleep, infinity]
          envFrom:
            {{- include "trimtab.envFrom" . | nindent 12 }}
          resources: {{ toJson .Values.toolbox.resources }}
          volumeMounts:
            {{- include "trimtab.mounts" . | nindent 12 }}
            {{- include "trimtab.tokenMount" . | nindent 12 }}
      volumes:
        {{- include "trimtab.volumes" . | nindent 8 }}
        {{- /* For `trimtab doctor`, which starts pods to probe the network. */}}
        {{- include "trimtab.tokenVolume" . | nindent 8 }}
{{- end }}
