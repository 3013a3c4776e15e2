{{/* The pipeline file's settings for a pod, as trimtab.spec.kubernetes and trimtab.spec.pods apply them. */}}

{{/* Takes (list OBJECT PATCH), and changes OBJECT: mappings are merged, lists are extended, and null removes a key. */}}
{{- define "trimtab.patch" -}}
{{- $object := first . -}}
{{- range $key, $value := last . -}}
{{- $own := get $object $key -}}
{{- if kindIs "invalid" $value -}}
{{- $_ := unset $object $key -}}
{{- else if kindIs "map" $value -}}
{{- $own = kindIs "map" $own | ternary $own dict -}}
{{- include "trimtab.patch" (list $own $value) -}}
{{- $_ := set $object $key $own -}}
{{- else if and (kindIs "slice" $value) (kindIs "slice" $own) (ne $key "nodeSelectorTerms") -}}
{{- $by := get (dict "volumes" "name" "env" "name" "volumeMounts" "mountPath" "topologySpreadConstraints" "topologyKey") $key -}}
{{- /* The steps are init containers themselves, and must come after any other. */ -}}
{{- $isFirst := eq $key "initContainers" -}}
{{- range $item := $isFirst | ternary (reverse $value) $value -}}
{{- $others := list -}}
{{- range $own }}{{ if not (or (deepEqual . $item) (and $by (eq (get . $by) (get $item $by)))) }}{{ $others = append $others . }}{{ end }}{{ end -}}
{{- $own = $isFirst | ternary (prepend $others $item) (append $others $item) -}}
{{- end -}}
{{- $_ := set $object $key $own -}}
{{- else -}}
{{- $_ := set $object $key $value -}}
{{- end -}}
{{- end -}}
{{- end }}

{{/* Takes (list $ TEMPLATE CONTAINERS SETTINGS), and changes the pod's template and those of its containers. */}}
{{- define "trimtab.applySettings" -}}
{{- $template := index . 1 -}}
{{- $settings := last . -}}
{{- $admin := print (first .).Release.Name "-mlflow-admin" -}}
{{- if contains (quote $admin) (pick $settings "volumes" "patch" | toJson) -}}
{{- fail (printf "The Secret %s holds MLflow's administrator, which no run may have. Remove it from `kubernetes` in the pipeline file." $admin) -}}
{{- end -}}
{{- $named := dict "metadata" dict "spec" dict -}}
{{- $annotations := dict -}}
{{- range $key, $value := $settings.annotations }}{{ $_ := set $annotations $key (include "trimtab.text" $value) }}{{ end -}}
{{- with $annotations }}{{ $_ := set $named.metadata "annotations" . }}{{ end -}}
{{- range $ours, $theirs := dict "priority_class" "priorityClassName" "affinity" "affinity" "topology_spread" "topologySpreadConstraints" "security_context" "securityContext" -}}
{{- with get $settings $ours }}{{ $_ := set $named.spec $theirs . }}{{ end -}}
{{- end -}}
{{- $volumes := list }}{{ $mounts := list -}}
{{- range $settings.volumes -}}
{{- $volumes = append $volumes (omit . "mountPath" "subPath" "readOnly") -}}
{{- $mounts = append $mounts (pick . "name" "mountPath" "subPath" "readOnly") -}}
{{- end -}}
{{- $_ := set $named.spec "volumes" $volumes -}}
{{- $patch := $settings.patch | default dict -}}
{{- include "trimtab.patch" (list $template $named) -}}
{{- include "trimtab.patch" (list $template (pick $patch "metadata" "spec")) -}}
{{- range index . 2 -}}
{{- include "trimtab.patch" (list . (dict "volumeMounts" $mounts)) -}}
{{- include "trimtab.patch" (list . ($patch.container | default dict)) -}}
{{- end -}}
{{- end }}

{{/* Takes (list $ TEMPLATE_AS_YAML KUBERNETES_SECTION OWN_LABELS), and gives JSON. */}}
{{- define "trimtab.patchedPod" -}}
{{- $root := first . -}}
{{- $template := fromYaml (index . 1) -}}
{{- with $template.Error }}{{ fail . }}{{ end -}}
{{- $kubernetes := index . 2 -}}
{{- $containers := concat $template.spec.initContainers $template.spec.containers -}}
{{- include "trimtab.applySettings" (list $root $template $containers $kubernetes) -}}
{{- range $containers -}}
{{- include "trimtab.applySettings" (list $root $template (list .) (get ($kubernetes.steps | default dict) .name | default dict)) -}}
{{- end -}}
{{- include "trimtab.patch" (list $template (dict "metadata" (dict "labels" (last .)))) -}}
{{ toJson $template }}
{{- end }}

{{/* Takes (list $ COMPONENT TEMPLATE_AS_YAML), for a pod that is no run's. Gives JSON, with its labels and `podPatch`. */}}
{{- define "trimtab.ownPod" -}}
{{- $root := first . -}}
{{- $template := fromYaml (last .) -}}
{{- with $template.Error }}{{ fail . }}{{ end -}}
{{- $patch := $root.Values.podPatch | default dict | deepCopy -}}
{{- include "trimtab.patch" (list $template (dict "metadata" (dict "labels" (include "trimtab.noSidecar" . | fromYaml)))) -}}
{{- range $template.spec.containers }}{{ include "trimtab.patch" (list . ($patch.container | default dict)) }}{{ end -}}
{{- include "trimtab.patch" (list $template (pick $patch "metadata" "spec")) -}}
{{- include "trimtab.patch" (list $template (dict "metadata" (dict "labels" (include "trimtab.labels" (initial .) | fromYaml)))) -}}
{{ toJson $template }}
{{- end }}
