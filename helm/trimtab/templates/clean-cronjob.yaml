{{- define "trimtab.cleanPod" -}}
metadata: {}
spec:
  restartPolicy: Never
  {{- include "trimtab.storePod" . | nindent 2 }}
  containers:
    - name: clean
      {{- include "trimtab.storeContainer" . | nindent 6 }}
      args:
        - clean
        - --yes
        - --older-than={{ dig "olderThan" "30d" .Values.cleaning }}
        - --keep={{ dig "keep" 10 .Values.cleaning | int }}
{{- end }}

{{- with dig "cleaning" "schedule" "" .Values.AsMap }}
{{- if hasKey $.Values.pipelines "cleaning" }}
{{- fail "pipelines.cleaning would take the name of the CronJob that removes old runs. Use another key." }}
{{- end }}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "trimtab.metadata" (list $ "cleaning" "cleaning") | nindent 2 }}
spec:
  schedule: {{ quote . }}
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  jobTemplate:
    spec:
      backoffLimit: 2
      template: {{ include "trimtab.ownPod" (list $ "cleaning" (include "trimtab.cleanPod" $)) }}
{{- end }}
