{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{ include "weir.metadata" (list . "") }}
spec:
  podSelector:
    matchLabels: {{ include "weir.labels" . }}
  policyTypes: [Ingress]
  ingress:
    {{- range $port := list "grpc" "http" "metrics" "admin" }}
    {{- /* A rule with an empty `from` would let everyone in. */}}
    {{- with get $.Values.networkPolicy $port }}
    - ports: [{ port: {{ $port }} }]
      from: {{ toJson . }}
    {{- end }}
    {{- end }}
    # For `helm test`.
    - ports: [{ port: http }]
      from:
        - podSelector:
            matchLabels: {{ include "weir.hookLabels" . }}
{{- if include "weir.hasRedis" . }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{ include "weir.metadata" (list . "-redis" (include "weir.redisLabels" . | fromYaml)) }}
spec:
  podSelector:
    matchLabels: {{ include "weir.redisLabels" . }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: redis }]
      from:
        - podSelector:
            matchLabels: {{ include "weir.labels" . }}
{{- end }}
{{- end }}
