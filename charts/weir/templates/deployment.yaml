{{- $name := include "weir.name" . -}}
{{- $annotations := dict "prometheus.io/scrape" "true" "prometheus.io/port" .Values.ports.metrics -}}
{{- $settings := include "weir.settings" . -}}
{{- $scheme := get (.Values.env | default dict) "WEIR_HTTP_TLS_CERT" | empty | ternary "HTTP" "HTTPS" -}}
{{- $envFrom := list (dict "configMapRef" (dict "name" (printf "%s-settings" $name))) -}}
{{- if include "weir.hasRedis" . }}
{{- $envFrom = append $envFrom (dict "secretRef" (dict "name" (printf "%s-redis" $name))) }}
{{- $settings = print $settings (include "weir.redisPassword" .) }}
{{- end -}}
{{- $_ := set $annotations "checksum/settings" (sha256sum $settings) -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{ include "weir.metadata" (list . "-settings") }}
data: {{ include "weir.settings" . }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{ include "weir.metadata" (list . "") }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  selector:
    matchLabels: {{ include "weir.labels" . }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  minReadySeconds: {{ .Values.minReadySeconds }}
  template:
    metadata:
      labels: {{ include "weir.texts" (merge (include "weir.labels" . | fromYaml) .Values.podLabels .Values.commonLabels) }}
      annotations: {{ include "weir.texts" (mergeOverwrite $annotations .Values.podAnnotations) }}
    spec:
      {{- include "weir.pod" . | nindent 6 }}
      serviceAccountName: {{ include "weir.serviceAccount" . | quote }}
      automountServiceAccountToken: {{ not .Values.rulesConfigMap }}
      terminationGracePeriodSeconds: {{ add .Values.shutdownDelaySeconds .Values.drainSeconds 10 }}
      {{- if .Values.affinity }}
      affinity: {{ toJson .Values.affinity }}
      {{- else }}
      # As a spread constraint beside the one for zones, this would be ignored where the nodes have no zone.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{ include "weir.labels" . }}
      {{- end }}
      topologySpreadConstraints:
        {{- range .Values.topologySpreadConstraints }}
        - {{ merge dict . (dict "labelSelector" (dict "matchLabels" (include "weir.labels" $ | fromYaml))) | toJson }}
        {{- end }}
      containers:
        - name: weir
          {{- include "weir.container" . | nindent 10 }}
          args: [serve{{ if .Values.rulesConfigMap }}, --config, /rules{{ end }}]
          env: {{ include "weir.env" . }}
          envFrom: {{ concat $envFrom .Values.envFrom | toJson }}
          ports:
            {{- range $name, $number := .Values.ports }}
            - { name: {{ $name }}, containerPort: {{ $number }} }
            {{- end }}
            - { name: admin, containerPort: {{ .Values.admin.port }} }
          # A new pod is ready once Redis has answered it, so a rollout with bad Redis settings halts. After that
          # all three pass while Redis is away: on_store_failure answers then, and a restart would not help.
          startupProbe:
            httpGet: { path: /healthcheck, port: http, scheme: {{ $scheme }} }
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /ready, port: http, scheme: {{ $scheme }} }
            periodSeconds: 5
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /healthcheck, port: http, scheme: {{ $scheme }} }
            periodSeconds: 10
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            {{- if .Values.rulesConfigMap }}
            - { name: rules, mountPath: /rules, readOnly: true }
            {{- end }}
            {{- if .Values.admin.tokensSecret }}
            - { name: admin, mountPath: /admin, readOnly: true }
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- with .Values.rulesConfigMap }}
        - { name: rules, configMap: { name: {{ quote . }} } }
        {{- end }}
        {{- with .Values.admin.tokensSecret }}
        - { name: admin, secret: { secretName: {{ quote . }} } }
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
