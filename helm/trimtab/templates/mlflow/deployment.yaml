{{- define "trimtab.mlflowPod" -}}
{{- $mlflow := .Values.mlflow }}
{{- $claim := include "trimtab.mlflowClaim" . -}}
metadata:
  annotations:
    checksum/credentials: {{ include "trimtab.runCredentials" . | sha256sum | quote }}
spec:
  {{- if $mlflow.artifacts }}
  {{- /* For its cloud role. Its token is not mounted. */}}
  serviceAccountName: {{ .Release.Name }}-runner
  {{- end }}
  {{- include "trimtab.pod" . | nindent 2 }}
  {{- with $mlflow.nodeSelector }}
  nodeSelector: {{ toJson . }}
  {{- end }}
  {{- with $mlflow.tolerations }}
  tolerations: {{ toJson . }}
  {{- end }}
  containers:
    - name: mlflow
      {{- include "trimtab.container" (list . "light") | nindent 6 }}
      command: [python, -c, {{ include "trimtab.literal" (.Files.Get "files/start_mlflow.py") }}]
      args:
        - --app-name=basic-auth
        - --host=0.0.0.0
        - --port=5000
        - --workers={{ int $mlflow.workers }}
        - --serve-artifacts
        - {{ include "trimtab.literal" (print "--artifacts-destination=" ($mlflow.artifacts | default "/mlflow/artifacts")) }}
        - {{ include "trimtab.literal" (print "--allowed-hosts=" (include "trimtab.allowedHosts" .)) }}
        {{- with include "trimtab.allowedOrigins" . }}
        - {{ include "trimtab.literal" (print "--cors-allowed-origins=" .) }}
        {{- end }}
      envFrom:
        - secretRef: {name: {{ .Release.Name }}-credentials}
      env:
        {{- range $variable, $file := dict "MLFLOW_BACKEND_STORE_URI" "mlflow.db" "ACCOUNTS_DATABASE_URI" "accounts.db" }}
        - name: {{ $variable }}
          {{- if $mlflow.database.existingSecret }}
          valueFrom:
            secretKeyRef: {name: {{ quote $mlflow.database.existingSecret }}, key: {{ quote $mlflow.database.key }}}
          {{- else }}
          value: sqlite:////mlflow/{{ $file }}
          {{- end }}
        {{- end }}
        {{- range list "username" "password" }}
        - name: MLFLOW_AUTH_ADMIN_{{ upper . }}
          {{- /* Optional, so that the start script can say what is missing. */}}
          valueFrom:
            secretKeyRef: {name: {{ $.Release.Name }}-mlflow-admin, key: {{ . }}, optional: true}
        {{- end }}
        - {name: DEFAULT_PERMISSION, value: {{ $mlflow.defaultPermission }}}
        - {name: MLFLOW_DISABLE_TELEMETRY, value: "true"}
        {{- /* Its job runner is several more processes, for features that Trimtab does not use. */}}
        - {name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false"}
        {{- /* A port-forward counts as a local user, whose Assistant tools would otherwise run in this pod. */}}
        - {name: MLFLOW_ENABLE_ASSISTANT_SANDBOX, value: "true"}
        {{- range $variable, $value := include "trimtab.s3Env" . | fromYaml }}
        - {name: {{ $variable }}, value: {{ include "trimtab.literal" $value }}}
        {{- end }}
      ports:
        - {name: http, containerPort: 5000}
      {{- /* Ten minutes, since a probe that killed a migration would leave half a schema. */}}
      startupProbe:
        httpGet: {path: /health, port: http}
        periodSeconds: 2
        timeoutSeconds: 5
        failureThreshold: 300
      readinessProbe:
        httpGet: {path: /health, port: http}
        timeoutSeconds: 10
        failureThreshold: 6
      livenessProbe:
        httpGet: {path: /health, port: http}
        periodSeconds: 30
        timeoutSeconds: 20
        failureThreshold: 6
      resources: {{ toJson $mlflow.resources }}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- if $claim }}
        - {name: data, mountPath: /mlflow}
        {{- end }}
  volumes:
    - {name: tmp, emptyDir: {}}
    {{- with $claim }}
    - {name: data, persistentVolumeClaim: {claimName: {{ quote . }}}}
    {{- end }}
{{- end }}

{{- if .Values.mlflow.enabled }}
{{ include "trimtab.deployment" (list . "mlflow" (include "trimtab.mlflowPod" .)) }}
{{- end }}
