apiVersion: v1
kind: Pod
metadata:
  {{ include "weir.metadata" (list . "-test" (include "weir.hookLabels" . | fromYaml)) }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
    # A sidecar would keep the pod running.
    sidecar.istio.io/inject: "false"
    linkerd.io/inject: disabled
spec:
  {{- include "weir.hookPod" . | nindent 2 }}
  containers:
    - name: ready
      {{- include "weir.hookContainer" . | nindent 6 }}
      {{- with get (.Values.env | default dict) "WEIR_HTTP_TLS_CERT" }}
      # With HOST in place of --address, the certificate need not have the Service's name.
      args: [health, --cacert, {{ quote . }}]
      env: [{ name: HOST, value: {{ include "weir.name" $ }}-stable }, { name: PORT, value: "{{ $.Values.ports.http }}" }]
      volumeMounts: {{ toJson $.Values.extraVolumeMounts }}
  volumes: {{ toJson $.Values.extraVolumes }}
      {{- else }}
      args: [health, --address, "{{ include "weir.name" . }}-stable:{{ .Values.ports.http }}"]
      {{- end }}
