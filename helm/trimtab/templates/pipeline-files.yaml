{{- range $name, $entry := .Values.pipelines }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "trimtab.metadata" (list $ (print "pipeline-" $name) "run") | nindent 2 }}
type: Opaque
data:
  {{- range $key, $file := include "trimtab.projectFiles" (list $name $entry) | fromJson }}
  {{ quote $key }}: {{ b64enc $file.text | quote }}
  {{- end }}
{{- end }}
