{{- if .Values.credentials.create -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "trimtab.metadata" (list . "credentials" "run") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
type: Opaque
{{- with include "trimtab.runCredentials" . | fromJson }}
data:
  {{- range $key, $value := . }}
  {{ quote $key }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}
{{- else if or .Values.credentials.password .Values.credentials.env }}
{{- fail (printf "credentials.create is false, so credentials.password and credentials.env are not used. Put them in your Secret %s-credentials." .Release.Name) }}
{{- end }}
