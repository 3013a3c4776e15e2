{{- range $name, $entry := .Values.pipelines }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "trimtab.metadata" (list $ (print "pipeline-" $name) "run") | nindent 2 }}
data:
  {{- range $key, $file := include "trimtab.projectFiles" (list $name $entry) | fromJson }}
  {{ quote $key }}: {{ quote $file.text }}
  {{- end }}
{{- end }}
