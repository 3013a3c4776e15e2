{{- if not (or .Values.store.uri .Values.store.volume.existingClaim) }}
{{- include "trimtab.claim" (list . "store" .Values.store.volume) }}
{{- end }}
