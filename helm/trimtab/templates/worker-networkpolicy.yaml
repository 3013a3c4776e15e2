{{- if .Values.networkPolicy.enabled -}}
# It admits nobody. The train step makes a policy that lets a group's own pods in, and this one keeps a worker
# closed if it outlives that.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "trimtab.metadata" (list . "workers" "worker") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "trimtab.selector" (list . "worker") | nindent 6 }}
  policyTypes: [Ingress]
{{- end }}
