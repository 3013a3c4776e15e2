{{/* Reading an entry of `pipelines`. Each takes (list NAME ENTRY), and gives JSON. Users' text never meets `tpl`. */}}

{{/* The parsed pipeline file. */}}
{{- define "trimtab.document" -}}
{{- $document := fromYaml (last .).file -}}
{{- if or $document.Error (not $document.name) -}}
{{- fail (printf "pipelines.%s.file is not the text of a pipeline file. Give it with --set-file pipelines.%s.file=PATH, once `trimtab check PATH` passes." (first .) (first .)) -}}
{{- end -}}
{{ toJson $document }}
{{- end }}

{{/* The project's files, as a Secret's key to {path, text}. A key cannot hold a slash. */}}
{{- define "trimtab.projectFiles" -}}
{{- $files := dict "pipeline.yaml" (dict "path" "pipeline.yaml" "text" (last .).file) -}}
{{- range $path, $text := (last .).code -}}
{{- if kindIs "map" $text -}}
{{- /* --set-file splits models.py at its dot. */ -}}
{{- $path = print $path ".py" -}}
{{- $text = $text.py -}}
{{- end -}}
{{- $_ := set $files (replace "/" "." $path) (dict "path" $path "text" $text) -}}
{{- end -}}
{{ toJson $files }}
{{- end }}

{{/* Fails for what would otherwise show only when the first run starts, or never. Gives nothing. */}}
{{- define "trimtab.checkPipeline" -}}
{{- $name := first . -}}
{{- $overrides := (last .).overrides | default dict -}}
{{- $files := include "trimtab.projectFiles" . | fromJson -}}
{{- if regexMatch `(?i)(password|secret[._-]?(access[._-]?)?key)":"?[^"$]|[?&;]password=[^$]|://[^/:@"]*:[^/@"$]+@` (toJson $overrides) -}}
{{- fail (printf "pipelines.%s.overrides holds a password or a key, which would show in the pod's arguments. Write ${env:NAME} in its place, and give the value in credentials.env.NAME." $name) -}}
{{- end -}}
{{- $buildsAreKnown := true -}}
{{- range $key, $value := $overrides -}}
{{- $forWorkers := hasPrefix "kubernetes.workers" $key -}}
{{- if and (eq $key "kubernetes") (kindIs "map" $value) }}{{ $forWorkers = empty (omit $value "workers") }}{{ end -}}
{{- if eq $key "schedule" -}}
{{- fail (printf "pipelines.%s.overrides.schedule would not reach the CronJob. Set pipelines.%s.schedule." $name $name) -}}
{{- else if and (hasPrefix "kubernetes" $key) (not $forWorkers) -}}
{{- fail (printf "pipelines.%s.overrides.%s would not reach the steps' pod. Set it in the pipeline file; only kubernetes.workers can be overridden." $name $key) -}}
{{- else if hasPrefix "models" $key -}}
{{- $buildsAreKnown = false -}}
{{- end -}}
{{- end -}}
{{- range (include "trimtab.document" . | fromJson).models -}}
{{- $path := regexFind "^.*\\.py:" (.build | default "") | trimSuffix ":" | default (.code | default "") -}}
{{- if and $buildsAreKnown $path (not (isAbs $path)) (not (hasKey $files (clean $path | replace "/" "."))) -}}
{{- fail (printf "pipelines.%s builds a model from %s, which the chart was not given. Add --set-file pipelines.%s.code.%s=PATH." $name $path $name (clean $path)) -}}
{{- end -}}
{{- end -}}
{{- end }}

{{/* Takes (list KUBERNETES_SECTION STEP_NAME). The same merge as Kubernetes.for_step in trimtab.spec.kubernetes. */}}
{{- define "trimtab.stepSettings" -}}
{{- $shared := first . -}}
{{- $own := get ($shared.steps | default dict) (last .) | default dict -}}
{{- $settings := dict -}}
{{- range list "resources" "node_selector" "labels" -}}
{{- $_ := set $settings . (mergeOverwrite (get $shared . | default dict | deepCopy) (get $own . | default dict)) -}}
{{- end -}}
{{- range list "tolerations" "secrets" -}}
{{- $_ := set $settings . (concat (get $shared . | default list) (get $own . | default list) | uniq) -}}
{{- end -}}
{{ toJson $settings }}
{{- end }}

{{/* Takes (list NAME KUBERNETES_SECTION STEPS). The steps share one pod, which gets what any of them asks for. */}}
{{- define "trimtab.podSettings" -}}
{{- $name := first . -}}
{{- $kubernetes := index . 1 -}}
{{- $pod := dict "node_selector" dict "labels" dict "tolerations" list -}}
{{- range $step := last . -}}
{{- $settings := include "trimtab.stepSettings" (list $kubernetes $step.name) | fromJson -}}
{{- $_ := set $pod "tolerations" (concat $pod.tolerations ($settings.tolerations | default list) | uniq) -}}
{{- range $kind := list "node_selector" "labels" -}}
{{- $found := get $pod $kind -}}
{{- range $key, $value := get $settings $kind -}}
{{- if kindIs "bool" $value -}}
{{- fail (printf "pipelines.%s: Helm reads the value of %s in kubernetes %s as true or false. Put it in quotes." $name $key $kind) -}}
{{- end -}}
{{- $text := include "trimtab.text" $value -}}
{{- if and (hasKey $found $key) (ne (get $found $key) $text) -}}
{{- fail (printf "pipelines.%s: %s has %s=%s in its %s, and an earlier step has %s=%s. A CronJob runs all steps in one pod: give them one value, or use Airflow or Kubeflow." $name $step.name $key $text $kind $key (get $found $key)) -}}
{{- end -}}
{{- $_ := set $found $key $text -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{ toJson $pod }}
{{- end }}

{{/* Takes a dict of root, entry, document, step and last. Gives one item of a list of containers, as YAML. */}}
{{- define "trimtab.stepContainer" -}}
{{- $settings := include "trimtab.stepSettings" (list (.document.kubernetes | default dict) .step.name) | fromJson -}}
{{- $overrides := .entry.overrides | default dict -}}
{{- $spark := ternary $overrides.spark .document.spark (hasKey $overrides "spark") | default dict -}}
{{- $master := get $overrides "spark.master" | default $spark.master | default "" | toString -}}
{{- /* The same as Pipeline.hands_over in trimtab.spec.pipeline. */ -}}
{{- $train := ternary $overrides.train .document.train (hasKey $overrides "train") | default dict -}}
{{- $onGpu := eq (get $overrides "train.device" | default $train.device | toString) "gpu" -}}
{{- $uri := (.document.tracking | default dict).uri | default "" -}}
{{- $hasPassword := and (eq .step.name "compare") (regexMatch `://[^/:@]*:[^/@]+@|(?i)(password|token|secret)=` $uri) -}}
{{- $handsOver := and .step.followsDevice $onGpu (not $hasPassword) -}}
- name: {{ .step.name }}
  {{- include "trimtab.container" (list .root .step.image) | nindent 2 }}
  args:
    - step
    - {{ .step.name }}
    - /project/pipeline.yaml
    - --run-id=$(TRIMTAB_RUN_ID)
    - --retries={{ int .root.Values.runs.retries }}
    - --report=/dev/termination-log
    {{- if not .last }}
    - --keep-going
    {{- end }}
    {{- /* So that the metrics know when the next run is due. */}}
    {{- if or .entry.schedule .entry.suspend }}
    - {{ printf "--set=schedule=%s" (eq .entry.suspend true | ternary "null" (toJson .entry.schedule)) | quote }}
    {{- end }}
    {{- range $key, $value := .entry.overrides }}
    - {{ include "trimtab.literal" (printf "--set=%s=%s" $key (toJson $value)) }}
    {{- end }}
  env:
    - name: TRIMTAB_RUN_ID
      valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}}
    - name: TRIMTAB_POD_NAME
      valueFrom: {fieldRef: {fieldPath: metadata.name}}
  envFrom:
    {{- include "trimtab.envFrom" .root | nindent 4 }}
    {{- range $settings.secrets }}
    {{- if eq (toString .) (print $.root.Release.Name "-mlflow-admin") }}
    {{- fail (printf "The Secret %s holds MLflow's administrator, which no run may have. Remove it from `secrets` in the pipeline file: runs get an MLflow account of their own." .) }}
    {{- end }}
    - secretRef: {name: {{ include "trimtab.text" . | quote }}}
    {{- end }}
  resources: {{ $settings.resources | default .root.Values.runs.resources | toJson }}
  volumeMounts:
    {{- include "trimtab.mounts" .root | nindent 4 }}
    - {name: project, mountPath: /project, readOnly: true}
    {{- if or (eq .step.name "train") $handsOver (and (eq .step.image "spark") (hasPrefix "k8s://" $master)) }}
    {{- include "trimtab.tokenMount" .root | nindent 4 }}
    {{- end }}
{{- end }}

{{/* Takes (list $ NAME STEP_CONTEXT POD_SETTINGS OWN_LABELS STEPS). Gives the template of a run's pod, as YAML. */}}
{{- define "trimtab.runPod" -}}
{{- $root := first . }}{{ $name := index . 1 }}{{ $context := index . 2 }}{{ $pod := index . 3 }}{{ $labels := index . 4 }}{{ $steps := last . -}}
{{- $entry := $context.entry -}}
metadata:
  labels:
    {{- mergeOverwrite (include "trimtab.noSidecar" . | fromYaml) $pod.labels $labels | toYaml | nindent 4 }}
spec:
  restartPolicy: Never
  serviceAccountName: {{ $root.Release.Name }}-runner
  {{- include "trimtab.pod" $root | nindent 2 }}
  {{- with $pod.node_selector }}
  nodeSelector: {{ toJson . }}
  {{- end }}
  {{- with $pod.tolerations }}
  tolerations: {{ toJson . }}
  {{- end }}
  initContainers:
    {{- range initial $steps }}
    {{- include "trimtab.stepContainer" (set (set $context "step" .) "last" false) | nindent 4 }}
    {{- end }}
  containers:
    {{- include "trimtab.stepContainer" (set (set $context "step" (last $steps)) "last" true) | nindent 4 }}
  volumes:
    {{- include "trimtab.volumes" $root | nindent 4 }}
    - name: project
      secret:
        secretName: {{ $root.Release.Name }}-pipeline-{{ $name }}
        items:
          {{- range $key, $file := include "trimtab.projectFiles" (list $name $entry) | fromJson }}
          - {key: {{ quote $key }}, path: {{ quote $file.path }}}
          {{- end }}
    {{- include "trimtab.tokenVolume" $root | nindent 4 }}
{{- end }}
