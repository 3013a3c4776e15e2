{{/* MLflow's addresses. */}}

{{- define "trimtab.trackingUri" -}}
{{- if not .Values.mlflow.enabled -}}
{{ required "mlflow.enabled is false, so set mlflow.trackingUri to your own server." .Values.mlflow.trackingUri }}
{{- else if .Values.mlflow.trackingUri -}}
{{ fail "mlflow.trackingUri names a server of your own. Set mlflow.enabled to false to use it." }}
{{- else -}}
http://{{ .Release.Name }}-mlflow.{{ .Release.Namespace }}.svc:5000
{{- end }}
{{- end }}

{{/* For people's browsers. Empty where there is none. */}}
{{- define "trimtab.mlflowUrl" -}}
{{- $mlflow := .Values.mlflow -}}
{{- if $mlflow.url -}}
{{ trimSuffix "/" $mlflow.url }}
{{- else if and $mlflow.enabled $mlflow.ingress.enabled -}}
http{{ if $mlflow.ingress.tlsSecret }}s{{ end }}://{{ $mlflow.ingress.host }}
{{- end }}
{{- end }}

{{/* The names by which browsers reach MLflow from outside the cluster, with spaces between. */}}
{{- define "trimtab.outsideHosts" -}}
{{- $mlflow := .Values.mlflow -}}
{{- $hosts := append $mlflow.allowedHosts (urlParse $mlflow.url).hostname -}}
{{- if $mlflow.ingress.enabled }}{{ $hosts = append $hosts $mlflow.ingress.host }}{{ end -}}
{{ $hosts | compact | uniq | join " " }}
{{- end }}

{{/* MLflow compares the whole Host header, so each name is listed with and without a port. */}}
{{- define "trimtab.allowedHosts" -}}
{{- $service := printf "%s-mlflow" .Release.Name -}}
{{- $inNamespace := printf "%s.%s" $service .Release.Namespace -}}
{{- $hosts := list "localhost" "127.0.0.1" $service $inNamespace (print $inNamespace ".svc") (print $inNamespace ".svc.cluster.local") -}}
{{- $patterns := list -}}
{{- range concat $hosts (include "trimtab.outsideHosts" . | splitList " " | compact) -}}
{{- $patterns = concat $patterns (list . (print . ":*")) -}}
{{- end -}}
{{ join "," $patterns }}
{{- end }}

{{/* MLflow refuses the UI's own POST requests from any origin but localhost and these. */}}
{{- define "trimtab.allowedOrigins" -}}
{{- $origins := list -}}
{{- range include "trimtab.outsideHosts" . | splitList " " | compact -}}
{{- $origins = concat $origins (list (print "http://" .) (print "https://" .)) -}}
{{- end -}}
{{- with .Values.mlflow.url -}}
{{- $origins = append $origins (printf "%s://%s" (urlParse .).scheme (urlParse .).host) -}}
{{- end -}}
{{ $origins | uniq | join "," }}
{{- end }}

{{/* Empty where MLflow keeps nothing on a volume. */}}
{{- define "trimtab.mlflowClaim" -}}
{{- with .Values.mlflow -}}
{{- if and .enabled (not (and .database.existingSecret .artifacts)) -}}
{{ .volume.existingClaim | default (printf "%s-mlflow" $.Release.Name) }}
{{- end -}}
{{- end -}}
{{- end }}
