{{- $steps := .Files.Get "files/steps.yaml" | fromYamlArray }}
{{- $runs := .Values.runs }}
{{- range $name, $entry := .Values.pipelines }}
{{- if gt (len (printf "%s-%s" $.Release.Name $name)) 52 }}
{{- fail (printf "The CronJob's name %s-%s is over Kubernetes' 52 characters. Use a shorter key under pipelines." $.Release.Name $name) }}
{{- end }}
{{- include "trimtab.checkPipeline" (list $name $entry) }}
{{- $document := include "trimtab.document" (list $name $entry) | fromJson }}
{{- $pod := include "trimtab.podSettings" (list $name ($document.kubernetes | default dict) $steps) | fromJson }}
{{- $labels := include "trimtab.labels" (list $ "run") | fromYaml | merge (dict "trimtab/pipeline" $name) }}
{{- $schedule := $entry.schedule | default $document.schedule }}
{{- $context := dict "root" $ "entry" $entry "document" $document }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "trimtab.metadata" (list $ $name "run") | nindent 2 }}
spec:
  {{- /* With no schedule it stays suspended, as the template for `kubectl create job --from`. */}}
  schedule: {{ $schedule | default "@yearly" | quote }}
  suspend: {{ or (not $schedule) (eq $entry.suspend true) }}
  timeZone: Etc/UTC
  concurrencyPolicy: {{ $runs.concurrencyPolicy }}
  startingDeadlineSeconds: 3600
  successfulJobsHistoryLimit: {{ int $runs.history }}
  failedJobsHistoryLimit: {{ int $runs.history }}
  jobTemplate:
    metadata:
      labels:
        {{- toYaml $labels | nindent 8 }}
    spec:
      backoffLimit: {{ int $runs.podRetries }}
      {{- with $runs.timeoutSeconds }}
      activeDeadlineSeconds: {{ int . }}
      {{- end }}
      {{- /* Two pods with one run id would keep replacing each other's steps. */}}
      podReplacementPolicy: Failed
      podFailurePolicy:
        rules:
          - action: Ignore
            onPodConditions: [{type: DisruptionTarget, status: "True"}]
          - action: FailJob
            onExitCodes: {operator: In, values: [2, 3]}
          {{- /* The step that failed has had its retries inside the pod. */}}
          - action: FailJob
            onExitCodes: {containerName: {{ (last $steps).name }}, operator: In, values: [1]}
      {{- $template := include "trimtab.runPod" (list $ $name $context $pod $labels $steps) }}
      template: {{ include "trimtab.patchedPod" (list $ $template ($document.kubernetes | default dict) $labels) }}
{{- end }}
