{{/* The release's name, with "weir" in it. It leaves room for a suffix within a Service's 63 characters. */}}
{{- define "weir.name" -}}
{{- $name := .Values.nameOverride | default "weir" -}}
{{- $name = contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) -}}
{{- .Values.fullnameOverride | default $name | trunc 56 | trimSuffix "-" -}}
{{- end -}}

{{- define "weir.labels" -}}
{ app.kubernetes.io/name: weir, app.kubernetes.io/instance: {{ quote .Release.Name }} }
{{- end -}}

{{- define "weir.redisLabels" -}}
{ app.kubernetes.io/name: redis, app.kubernetes.io/instance: {{ quote .Release.Name }}, app.kubernetes.io/part-of: weir }
{{- end -}}

{{- define "weir.hookLabels" -}}
{ app.kubernetes.io/name: weir-hook, app.kubernetes.io/instance: {{ quote .Release.Name }} }
{{- end -}}

{{/* Takes the context, a suffix for the name, and perhaps more labels. */}}
{{- define "weir.metadata" -}}
{{- $ := first . -}}
{{- $more := gt (len .) 2 | ternary (last .) dict -}}
name: {{ include "weir.name" $ }}{{ index . 1 }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ merge dict $more (include "weir.labels" $ | fromYaml) $.Values.commonLabels | toJson }}
{{- end -}}

{{/* Takes a value as text. Helm reads every number as a float, and would write a million as 1e+06. */}}
{{- define "weir.text" -}}
{{- kindIs "string" . | ternary . (toJson .) | toJson -}}
{{- end -}}

{{/* Takes a map whose values must be text, such as labels. */}}
{{- define "weir.texts" -}}
{ {{- range $name, $value := . }} {{ quote $name }}: {{ include "weir.text" $value }},{{ end }} }
{{- end -}}

{{- define "weir.hasRedis" -}}
{{- if and .Values.redis.enabled (not .Values.redis.url) }}true{{ end -}}
{{- end -}}

{{- define "weir.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (.Values.serviceAccount.create | ternary (include "weir.name" .) "default") -}}
{{- end -}}

{{/* The password of the chart's Redis. A generated one is made once a run, and an upgrade keeps it. */}}
{{- define "weir.redisPassword" -}}
{{- if not .Values.redis.password -}}
{{- $secret := lookup "v1" "Secret" .Release.Namespace (printf "%s-redis" (include "weir.name" .)) -}}
{{- $_ := dig "data" "REDISCLI_AUTH" "" $secret | b64dec | default (randAlphaNum 32) | set .Values.redis "password" -}}
{{- end -}}
{{- .Values.redis.password -}}
{{- end -}}

{{/* The settings that the chart gives Weir. They come by `envFrom`, so that the user's own beat them. */}}
{{- define "weir.settings" -}}
{{- $env := dict
  "GRPC_PORT" .Values.ports.grpc
  "PORT" .Values.ports.http
  "WEIR_ADMIN_PORT" .Values.admin.port
  "USE_PROMETHEUS" true
  "PROMETHEUS_ADDR" (printf ":%d" (int .Values.ports.metrics))
  "WEIR_SHUTDOWN_DELAY" (printf "%ds" (int .Values.shutdownDelaySeconds))
  "WEIR_DRAIN_TIMEOUT" (printf "%ds" (int .Values.drainSeconds))
}}
{{- with .Values.redis.url }}{{ $_ := set $env "REDIS_URL" . }}{{ end }}
{{- if .Values.admin.tokensSecret }}
{{- $env = merge $env (dict "WEIR_ADMIN_HOST" "0.0.0.0" "WEIR_ADMIN_TOKENS_FILE" "/admin/tokens") }}
{{- end }}
{{- if not .Values.rulesConfigMap }}
{{- $env = merge $env (dict
  "CONFIG_TYPE" "KUBERNETES"
  "WEIR_KUBERNETES_SELECTOR" (printf "%s=true" .Values.rulesLabel)
  "WEIR_KUBERNETES_LAST_GOOD" (printf "%s-last-good" (include "weir.name" .))
) }}
{{- if not (has "*" .Values.rulesNamespaces) }}
{{- $_ := append .Values.rulesNamespaces .Release.Namespace | uniq | join "," | set $env "WEIR_KUBERNETES_NAMESPACES" }}
{{- end }}
{{- end }}
{{- include "weir.texts" $env -}}
{{- end -}}

{{- define "weir.env" -}}
[ {{- range $name, $value := .Values.env }}
{{- if not (kindIs "invalid" $value) }} { name: {{ quote $name }}, value: {{ include "weir.text" $value }} },{{ end }}
{{- end }} ]
{{- end -}}

{{/* What every pod that runs Weir's image has. */}}
{{- define "weir.pod" -}}
# A Service named weir-admin or statsd would otherwise set variables that Weir reads.
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ include "weir.texts" .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
securityContext: {{ toJson .Values.podSecurityContext }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end -}}

{{- define "weir.container" -}}
{{- $image := .Values.image -}}
image: "{{ $image.repository }}:{{ include "weir.text" ($image.tag | default .Chart.AppVersion) | trimAll "\"" }}{{ with $image.digest }}@{{ . }}{{ end }}"
{{- with $image.pullPolicy }}
imagePullPolicy: {{ . }}
{{- end }}
securityContext: {{ toJson .Values.securityContext }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end -}}

{{/* A pod that runs one command and ends. */}}
{{- define "weir.hookPod" -}}
automountServiceAccountToken: false
restartPolicy: Never
{{ include "weir.pod" . }}
{{- end -}}

{{- define "weir.hookContainer" -}}
{{ include "weir.container" . }}
resources: { requests: { cpu: 10m, memory: 32Mi }, limits: {{ .Values.resources.limits | default dict | toJson }} }
{{- end -}}
