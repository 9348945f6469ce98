{{- if not .Values.rulesConfigMap }}
{{- if not (or .Values.rules .Values.rulesNamespaces) }}
{{- fail "give `rules`, as with --set-file rules=rules.yaml, or `rulesNamespaces`, or a `rulesConfigMap`" }}
{{- end }}
# Weir keeps the rules in force here, for a pod that starts while a file is bad.
apiVersion: v1
kind: ConfigMap
metadata:
  {{ include "weir.metadata" (list . "-last-good") }}
{{- with .Values.rules }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{ include "weir.metadata" (list $ "-rules" (dict $.Values.rulesLabel "true")) }}
data:
  {{- dict "rules.yaml" . | toYaml | nindent 2 }}
{{- end }}
{{- end }}
