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
      args: [health, --address, "{{ include "weir.name" . }}-stable:{{ .Values.ports.http }}"]
