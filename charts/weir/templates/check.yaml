{{- /* Checks the rules with the new image, before anything of the release changes. */}}
{{- if and .Values.checkRules (or .Values.rulesConfigMap .Values.rules) }}
apiVersion: batch/v1
kind: Job
metadata:
  {{ include "weir.metadata" (list . "-check") }}
  annotations:
    # At the first install, a ConfigMap of the user's may not exist yet.
    helm.sh/hook: {{ if not .Values.rulesConfigMap }}pre-install,{{ end }}pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{ include "weir.texts" (merge (include "weir.hookLabels" . | fromYaml) .Values.commonLabels) }}
      # A sidecar would keep the pod running.
      annotations: { sidecar.istio.io/inject: "false", linkerd.io/inject: disabled }
    spec:
      {{- include "weir.hookPod" . | nindent 6 }}
      containers:
        - name: check
          {{- include "weir.hookContainer" . | nindent 10 }}
          args: [check, /rules]
          env: {{ include "weir.env" . }}
          {{- /* These too may come only after this hook. */}}
          envFrom:
            {{- range deepCopy .Values.envFrom }}
            - {{ $_ := set (.secretRef | default .configMapRef) "optional" true }}{{ toJson . }}
            {{- end }}
          volumeMounts: [{ name: rules, mountPath: /rules, readOnly: true }]
      volumes:
        - name: rules
          {{- if .Values.rulesConfigMap }}
          configMap: { name: {{ quote .Values.rulesConfigMap }} }
          {{- else }}
          configMap: { name: {{ include "weir.name" . }}-check }
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{ include "weir.metadata" (list . "-check") }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    # So that `helm template | weir check -` finds each domain once.
    weir/copy-of: {{ include "weir.name" . }}-rules
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  {{- dict "rules.yaml" .Values.rules | toYaml | nindent 2 }}
          {{- end }}
{{- end }}
