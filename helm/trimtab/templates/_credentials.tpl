{{/* The accounts. Each definition gives the same answer throughout one rendering. */}}

{{- define "trimtab.runsUser" }}trimtab-runs{{ end }}

{{/* For the chart's own MLflow: the given password, else the installed one, else a new one. */}}
{{- define "trimtab.adminPassword" -}}
{{- if not .Values.credentials.password -}}
{{- $password := lookup "v1" "Secret" .Release.Namespace (print .Release.Name "-mlflow-admin") | dig "data" "password" "" -}}
{{- if not $password -}}
{{- /* Release 0.3.0 kept the administrator in the runs' Secret. */ -}}
{{- $runs := lookup "v1" "Secret" .Release.Namespace (print .Release.Name "-credentials") | dig "data" dict -}}
{{- if ne (get $runs "MLFLOW_TRACKING_USERNAME" | b64dec) (include "trimtab.runsUser" .) -}}
{{- $password = get $runs "MLFLOW_TRACKING_PASSWORD" -}}
{{- end -}}
{{- end -}}
{{- $_ := set .Values.credentials "password" (b64dec $password | default (randAlphaNum 32)) -}}
{{- end -}}
{{- if lt (len .Values.credentials.password) 12 -}}
{{- fail "MLflow needs a password of 12 characters or more. Give a longer one in credentials.password." -}}
{{- end -}}
{{ .Values.credentials.password }}
{{- end }}

{{/*
The keys of RELEASE-credentials, as JSON. The runs' password is a slow one-way hash (scrypt) of the administrator's,
so it lasts and changes with that, and a checksum of these keys tells a run nothing new.
*/}}
{{- define "trimtab.runCredentials" -}}
{{- $credentials := .Values.credentials -}}
{{- $keys := deepCopy $credentials.env -}}
{{- if and $credentials.create .Values.mlflow.enabled -}}
{{- $user := include "trimtab.runsUser" . -}}
{{- if eq $credentials.username $user -}}
{{- fail (printf "credentials.username names MLflow's administrator, and %s is the runs' account. Choose another name." $user) -}}
{{- end -}}
{{- if not (hasKey $credentials "derived") -}}
{{- $salt := printf "%s/%s/%s" .Release.Namespace .Release.Name $credentials.username -}}
{{- $_ := set $credentials "derived" (derivePassword 1 "maximum" (include "trimtab.adminPassword" .) $salt $user | sha256sum | trunc 32) -}}
{{- end -}}
{{- $_ := set $keys "MLFLOW_TRACKING_USERNAME" $user -}}
{{- $_ = set $keys "MLFLOW_TRACKING_PASSWORD" $credentials.derived -}}
{{- else if $credentials.password -}}
{{- $_ := set $keys "MLFLOW_TRACKING_USERNAME" $credentials.username -}}
{{- $_ = set $keys "MLFLOW_TRACKING_PASSWORD" $credentials.password -}}
{{- end -}}
{{ toJson $keys }}
{{- end }}
