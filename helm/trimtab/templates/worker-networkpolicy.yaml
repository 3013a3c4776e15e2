{{- if .Values.networkPolicy.enabled -}}
# TensorFlow's port has no authentication. No port is named, because NCCL picks its own beside 2222.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "trimtab.metadata" (list . "workers" "worker") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "trimtab.selector" (list . "worker") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "trimtab.selector" (list . "worker") | nindent 14 }}
{{- end }}
