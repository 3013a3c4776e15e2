{{- if .Values.mlflow.enabled -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "trimtab.metadata" (list . "mlflow" "mlflow") | nindent 2 }}
spec:
  selector:
    {{- include "trimtab.selector" (list . "mlflow") | nindent 4 }}
  ports:
    - {name: http, port: 5000, targetPort: http}
{{- end }}
