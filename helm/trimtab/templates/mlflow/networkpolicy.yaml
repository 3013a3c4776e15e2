{{- if and .Values.mlflow.enabled .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "trimtab.metadata" (list . "mlflow" "mlflow") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "trimtab.selector" (list . "mlflow") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{protocol: TCP, port: 5000}]
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/part-of: {{ quote .Release.Name }}
        {{- range .Values.networkPolicy.mlflowFrom }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
