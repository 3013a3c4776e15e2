{{- $ingress := .Values.mlflow.ingress }}
{{- if and .Values.mlflow.enabled $ingress.enabled }}
{{- $host := required "mlflow.ingress.enabled is true, so set mlflow.ingress.host." $ingress.host }}
{{- if and .Values.networkPolicy.enabled (not .Values.networkPolicy.mlflowFrom) }}
{{- fail "The NetworkPolicy would keep the Ingress from MLflow. Name its controller in networkPolicy.mlflowFrom, such as [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: traefik}}}]." }}
{{- end -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "trimtab.metadata" (list . "mlflow" "mlflow") | nindent 2 }}
  {{- with $ingress.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls:
    - {hosts: [{{ quote $host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ .Release.Name }}-mlflow, port: {name: http}}
{{- end }}
