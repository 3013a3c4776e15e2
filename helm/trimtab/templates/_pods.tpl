{{/* What the chart's objects and pods have in common. */}}

{{/* Takes (list $ COMPONENT). part-of is what the NetworkPolicy and other runners' pods go by. */}}
{{- define "trimtab.selector" -}}
app.kubernetes.io/part-of: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "trimtab.labels" -}}
{{- $root := first . -}}
{{ include "trimtab.selector" . }}
app.kubernetes.io/name: trimtab
app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/* Under Istio's policy for a Kubeflow profile, a sidecar would refuse the steps, which have none. It also keeps a Job from ending. */}}
{{- define "trimtab.noSidecar" -}}
sidecar.istio.io/inject: "false"
{{- end }}

{{/* Takes (list $ NAME COMPONENT), for the object RELEASE-NAME. */}}
{{- define "trimtab.metadata" -}}
{{- $root := first . -}}
name: {{ printf "%s-%s" $root.Release.Name (index . 1) | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "trimtab.labels" (list $root (last .)) | nindent 2 }}
{{- end }}

{{/* Takes (list $ KIND). */}}
{{- define "trimtab.image" -}}
{{- $root := first . -}}
{{- $registry := required "image.registry is not set. Build the images with `make images`, push them, and name their registry here." $root.Values.image.registry -}}
{{ trimSuffix "/" $registry }}/trimtab-{{ last . }}:{{ $root.Values.image.tag | default $root.Chart.AppVersion }}
{{- end }}

{{/* Text for a container's arguments or environment, where Kubernetes would expand $(NAME). */}}
{{- define "trimtab.literal" -}}
{{ replace "$" "$$" . | quote }}
{{- end }}

{{- define "trimtab.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  {{- with hasKey .Values "userId" | ternary .Values.userId 10001 | int64 }}
  runAsUser: {{ . }}
  runAsGroup: {{ . }}
  fsGroup: {{ . }}
  {{- end }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes (list $ KIND). */}}
{{- define "trimtab.container" -}}
image: {{ include "trimtab.image" . | quote }}
{{- with (first .).Values.image.pullPolicy }}
imagePullPolicy: {{ . }}
{{- end }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "trimtab.envFrom" -}}
- configMapRef: {name: {{ .Release.Name }}-env}
- secretRef: {name: {{ .Release.Name }}-credentials}
{{- end }}

{{/* Empty with an object store. */}}
{{- define "trimtab.storeClaim" -}}
{{- if not .Values.store.uri }}{{ .Values.store.volume.existingClaim | default (printf "%s-store" .Release.Name) }}{{ end }}
{{- end }}

{{- define "trimtab.volumes" -}}
- {name: tmp, emptyDir: {}}
{{- with include "trimtab.storeClaim" . }}
- {name: store, persistentVolumeClaim: {claimName: {{ quote . }}}}
{{- end }}
{{- end }}

{{- define "trimtab.mounts" -}}
- {name: tmp, mountPath: /tmp}
{{- if include "trimtab.storeClaim" . }}
- {name: store, mountPath: /store}
{{- end }}
{{- end }}

{{/* The next two are for a pod that only looks after the store. It has the runs' account for their cloud role, but no token. */}}
{{- define "trimtab.storePod" -}}
serviceAccountName: {{ .Release.Name }}-runner
{{ include "trimtab.pod" . }}
volumes:
  {{- include "trimtab.volumes" . | nindent 2 }}
{{- end }}

{{- define "trimtab.storeContainer" -}}
{{ include "trimtab.container" (list . "light") }}
envFrom:
  {{- include "trimtab.envFrom" . | nindent 2 }}
resources:
  requests: {cpu: 10m, memory: 192Mi}
volumeMounts:
  {{- include "trimtab.mounts" . | nindent 2 }}
{{- end }}

{{- define "trimtab.settingsChecksum" -}}
{{ list (include (print .Template.BasePath "/env.yaml") .) (include "trimtab.runCredentials" .) | toJson | sha256sum | quote }}
{{- end }}

{{/* Takes (list $ COMPONENT TEMPLATE_AS_YAML). An old pod goes first: MLflow's must let go of the database before the new one migrates it. */}}
{{- define "trimtab.deployment" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "trimtab.metadata" (append (initial .) (index . 1)) | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "trimtab.selector" (initial .) | nindent 6 }}
  template: {{ include "trimtab.ownPod" . }}
{{- end }}

{{/* What automountServiceAccountToken would give, but only to containers that run no builders' code. */}}
{{- define "trimtab.tokenVolume" -}}
- name: token
  projected:
    sources:
      - serviceAccountToken: {path: token, expirationSeconds: 3607}
      - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
      - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
{{- end }}

{{- define "trimtab.tokenMount" -}}
- {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
{{- end }}

{{/* Takes (list $ NAME VOLUME_VALUES). Uninstalling keeps the claim, and installing again adopts it. */}}
{{- define "trimtab.claim" -}}
{{- $volume := last . -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "trimtab.metadata" (list (first .) (index . 1) (index . 1)) | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ $volume.accessMode }}]
  resources:
    requests: {storage: {{ quote $volume.size }}}
  {{- with $volume.storageClass }}
  storageClassName: {{ eq . "-" | ternary "" . | quote }}
  {{- end }}
  {{- with $volume.volumeName }}
  volumeName: {{ quote . }}
  {{- end }}
{{- end }}

{{/* PyArrow and boto3 read the region under different names. */}}
{{- define "trimtab.s3Env" -}}
{{- with .Values.s3.endpoint }}
AWS_ENDPOINT_URL: {{ quote . }}
{{- end }}
{{- with .Values.s3.region }}
AWS_REGION: {{ quote . }}
AWS_DEFAULT_REGION: {{ quote . }}
{{- end }}
{{- end }}

{{/* A YAML value as the text that a label or a variable needs. toString would write 20260301 as 2.0260301e+07. */}}
{{- define "trimtab.text" -}}
{{ kindIs "string" . | ternary . (toJson .) }}
{{- end }}
