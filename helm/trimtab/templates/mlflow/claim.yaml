{{- if and (include "trimtab.mlflowClaim" .) (not .Values.mlflow.volume.existingClaim) }}
{{- include "trimtab.claim" (list . "mlflow" .Values.mlflow.volume) }}
{{- end }}
