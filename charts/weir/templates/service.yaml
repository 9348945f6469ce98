apiVersion: v1
kind: Service
metadata:
  {{ include "weir.metadata" (list . "" (dict "weir/service" "headless")) }}
spec:
  # Headless. Behind one virtual address, each of Envoy's long-lived connections would stay on one pod.
  clusterIP: None
  selector: {{ include "weir.labels" . }}
  ports:
    - { name: grpc, port: {{ .Values.ports.grpc }}, targetPort: grpc }
    - { name: http, port: {{ .Values.ports.http }}, targetPort: http }
    - { name: metrics, port: {{ .Values.ports.metrics }}, targetPort: metrics }
---
# For callers that resolve a name only once, such as nginx, and for those that need a virtual address.
apiVersion: v1
kind: Service
metadata:
  {{ include "weir.metadata" (list . "-stable") }}
  annotations: {{ include "weir.texts" .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{ include "weir.labels" . }}
  ports:
    - { name: grpc, port: {{ .Values.ports.grpc }}, targetPort: grpc }
    - { name: http, port: {{ .Values.ports.http }}, targetPort: http }
    {{- if .Values.admin.tokensSecret }}
    - { name: admin, port: {{ .Values.admin.port }}, targetPort: admin }
    {{- end }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{ include "weir.metadata" (list . "" .Values.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels: {{ merge (dict "weir/service" "headless") (include "weir.labels" . | fromYaml) | toJson }}
  endpoints: [{ port: metrics, interval: {{ quote .Values.serviceMonitor.interval }} }]
{{- end }}
