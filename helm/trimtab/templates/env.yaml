{{- $store := .Values.store.uri | default "/store" | trimSuffix "/" }}
{{- $env := include "trimtab.s3Env" . | fromYaml }}
{{- $_ := set $env "TRIMTAB_RELEASE" .Release.Name }}
{{- $_ = set $env "TRIMTAB_STORE" $store }}
{{- $_ = set $env "TRIMTAB_STORE_CLAIM" (include "trimtab.storeClaim" .) }}
{{- /* Spark reads the sources, and knows S3 only as s3a. */}}
{{- $_ = set $env "TRIMTAB_DATA" (.Values.store.data | default (print $store "/data") | replace "s3://" "s3a://") }}
{{- $_ = set $env "TRIMTAB_SPARK_IMAGE" (include "trimtab.image" (list . "spark")) }}
{{- $_ = set $env "TRIMTAB_WORKER_IMAGE" (include "trimtab.image" (list . "tensorflow")) }}
{{- $_ = set $env "TRIMTAB_WORKER_GPU_IMAGE" (include "trimtab.image" (list . "tensorflow-cuda")) }}
{{- $_ = set $env "TRIMTAB_GPU_RESOURCE" .Values.gpu.resource }}
{{- $_ = set $env "MLFLOW_TRACKING_URI" (include "trimtab.trackingUri" .) }}
{{- $_ = set $env "MLFLOW_DISABLE_TELEMETRY" "true" }}
{{- with include "trimtab.mlflowUrl" . }}{{ $_ = set $env "TRIMTAB_MLFLOW_URL" . }}{{ end }}
{{- with .Values.image.pullPolicy }}{{ $_ = set $env "TRIMTAB_IMAGE_PULL_POLICY" . }}{{ end }}
{{- if not .Values.networkPolicy.enabled }}{{ $_ = set $env "TRIMTAB_NETWORK_POLICY" "false" }}{{ end }}
{{- $gpuPod := dict }}
{{- range $key, $value := omit .Values.gpu "resource" }}{{ if $value }}{{ $_ = set $gpuPod $key $value }}{{ end }}{{ end }}
{{- with $gpuPod }}{{ $_ = set $env "TRIMTAB_GPU_POD" (toJson .) }}{{ end }}
{{- range $key, $value := .Values.env }}{{ $_ = set $env $key (include "trimtab.text" $value) }}{{ end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "trimtab.metadata" (list . "env" "run") | nindent 2 }}
data:
  {{- range $key, $value := $env }}
  {{ quote $key }}: {{ quote $value }}
  {{- end }}
