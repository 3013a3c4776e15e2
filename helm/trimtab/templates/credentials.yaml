{{- if .Values.credentials.create }}
{{- $password := .Values.credentials.password }}
{{- if .Values.mlflow.enabled }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace (print .Release.Name "-credentials") | dig "data" "MLFLOW_TRACKING_PASSWORD" "" }}
{{- $password = $password | default (b64dec $installed) | default (randAlphaNum 32) }}
{{- if lt (len $password) 12 }}
{{- fail "MLflow needs a password of 12 characters or more. Give a longer one in credentials.password." }}
{{- end }}
{{- end -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "trimtab.metadata" (list . "credentials" "run") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
type: Opaque
{{- $keys := deepCopy .Values.credentials.env }}
{{- with $password }}
{{- $_ := set $keys "MLFLOW_TRACKING_USERNAME" $.Values.credentials.username }}
{{- $_ = set $keys "MLFLOW_TRACKING_PASSWORD" . }}
{{- end }}
{{- with $keys }}
data:
  {{- range $key, $value := . }}
  {{ quote $key }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}
{{- else if or .Values.credentials.password .Values.credentials.env }}
{{- fail (printf "credentials.create is false, so credentials.password and credentials.env are not used. Put them in your Secret %s-credentials." .Release.Name) }}
{{- end }}
