{{- define "trimtab.metricsPod" -}}
metadata:
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "9464"
    checksum/settings: {{ include "trimtab.settingsChecksum" . }}
spec:
  {{- include "trimtab.storePod" . | nindent 2 }}
  containers:
    - name: metrics
      {{- include "trimtab.storeContainer" . | nindent 6 }}
      args: [metrics, --host=0.0.0.0, --port=9464]
      ports:
        - {name: metrics, containerPort: 9464}
      readinessProbe:
        tcpSocket: {port: metrics}
{{- end }}

{{- if dig "metrics" "enabled" false .Values.AsMap }}
{{ include "trimtab.deployment" (list . "metrics" (include "trimtab.metricsPod" .)) }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "trimtab.metadata" (list . "metrics" "metrics") | nindent 2 }}
spec:
  selector:
    {{- include "trimtab.selector" (list . "metrics") | nindent 4 }}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
{{- end }}
