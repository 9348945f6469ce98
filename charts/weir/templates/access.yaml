{{- $name := include "weir.name" . }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "weir.serviceAccount" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge (include "weir.labels" . | fromYaml) .Values.commonLabels | toJson }}
  annotations: {{ include "weir.texts" .Values.serviceAccount.annotations }}
{{- end }}

{{- define "weir.role" }}
{{- $kind := .namespace | empty | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" .name "labels" (merge (include "weir.labels" .root | fromYaml) .root.Values.commonLabels) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules: {{ .rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote .name }} }
subjects: [{ kind: ServiceAccount, name: {{ include "weir.serviceAccount" .root | quote }}, namespace: {{ quote .root.Release.Namespace }} }]
{{- end }}

{{- if and .Values.rbac.create (not .Values.rulesConfigMap) }}
{{- $keep := printf `[{ apiGroups: [""], resources: [configmaps], resourceNames: [%s-last-good], verbs: [get, patch] }]` $name }}
{{- include "weir.role" (dict "root" . "name" (printf "%s-last-good" $name) "namespace" .Release.Namespace "rules" $keep) }}
{{- $read := `[{ apiGroups: [""], resources: [configmaps], verbs: [list, watch] }, { apiGroups: [""], resources: [events], verbs: [create] }]` }}
{{- $listed := append .Values.rulesNamespaces .Release.Namespace | uniq }}
{{- /* Releases in different namespaces can have the same name. */}}
{{- range has "*" $listed | ternary (list "") $listed }}
{{- include "weir.role" (dict "root" $ "name" (printf "%s:%s" $.Release.Namespace $name) "namespace" . "rules" $read) }}
{{- end }}
{{- end }}
