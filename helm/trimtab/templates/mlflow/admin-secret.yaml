{{- if and .Values.mlflow.enabled .Values.credentials.create -}}
# Only MLflow's own pod gets it.
apiVersion: v1
kind: Secret
metadata:
  {{- include "trimtab.metadata" (list . "mlflow-admin" "mlflow") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
type: Opaque
data:
  username: {{ b64enc .Values.credentials.username | quote }}
  password: {{ include "trimtab.adminPassword" . | b64enc | quote }}
{{- else if .Values.mlflow.enabled }}
{{- /* An upgrade would stop the old server, and the new one could not start. Rendering alone finds neither Secret. */}}
{{- $runs := print .Release.Name "-credentials" }}
{{- $admin := print .Release.Name "-mlflow-admin" }}
{{- if and .Release.IsUpgrade (lookup "v1" "Secret" .Release.Namespace $runs) (not (lookup "v1" "Secret" .Release.Namespace $admin)) }}
{{- fail (printf "The Secret %s is missing. Put MLflow's administrator in it, as username and password, and give the runs another name and password in %s." $admin $runs) }}
{{- end }}
{{- end }}
