{{- define "trimtab.testPod" -}}
metadata:
  name: {{ .Release.Name }}-test
  namespace: {{ quote .Release.Namespace }}
  annotations:
    helm.sh/hook: test
    {{- /* Kept after it ends, or `helm test --logs` would find nothing to read. */}}
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  serviceAccountName: {{ .Release.Name }}-runner
  {{- include "trimtab.pod" . | nindent 2 }}
  containers:
    - name: test
      {{- include "trimtab.container" (list . "light") | nindent 6 }}
      command: [python, -c, {{ include "trimtab.literal" (.Files.Get "files/check_release.py") }}]
      {{- if .Values.mlflow.enabled }}
      args: [--own-mlflow]
      {{- end }}
      env:
        - {name: MLFLOW_HTTP_REQUEST_MAX_RETRIES, value: "3"}
      envFrom:
        {{- include "trimtab.envFrom" . | nindent 8 }}
      resources: {{ toJson .Values.toolbox.resources }}
      volumeMounts:
        {{- include "trimtab.mounts" . | nindent 8 }}
        {{- include "trimtab.tokenMount" . | nindent 8 }}
  volumes:
    {{- include "trimtab.volumes" . | nindent 4 }}
    {{- include "trimtab.tokenVolume" . | nindent 4 }}
{{- end -}}

{{ include "trimtab.ownPod" (list . "test" (include "trimtab.testPod" .)) | fromJson | merge (dict "apiVersion" "v1" "kind" "Pod") | toYaml }}
