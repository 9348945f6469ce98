{{- if not .Values.redis.url }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "weir.name" . }}-redis
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels: {{ include "weir.redisLabels" . }}
  # Two at once would each hold half of the counts.
  strategy: { type: Recreate }
  template:
    metadata:
      labels: {{ include "weir.redisLabels" . }}
    spec:
      automountServiceAccountToken: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      securityContext: { fsGroup: 999 }
      volumes:
        - name: data
          {{- if .Values.redis.persistence.enabled }}
          persistentVolumeClaim: { claimName: {{ include "weir.name" . }}-redis }
          {{- else }}
          emptyDir: {}
          {{- end }}
      containers:
        - name: redis
          image: {{ .Values.redis.image }}
          # Of the eviction policies, this one forgives least under a flood of new names.
          args: [redis-server, --save, "", --maxmemory, {{ div (mul .Values.redis.memoryMiB 3) 4 }}mb, --maxmemory-policy, volatile-lfu, --lfu-decay-time, "0",
                 --appendonly, "yes", --dir, /data]
          volumeMounts: [{ name: data, mountPath: /data }]
          ports: [{ name: redis, containerPort: 6379 }]
          readinessProbe: { tcpSocket: { port: redis } }
          resources:
            requests: { cpu: 500m, memory: {{ .Values.redis.memoryMiB }}Mi }
            limits: { memory: {{ .Values.redis.memoryMiB }}Mi }
          securityContext:
            runAsNonRoot: true
            runAsUser: 999
            seccompProfile: { type: RuntimeDefault }
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "weir.name" . }}-redis
  namespace: {{ .Release.Namespace }}
spec:
  selector: {{ include "weir.redisLabels" . }}
  ports: [{ name: redis, port: 6379 }]
{{- if .Values.redis.persistence.enabled }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "weir.name" . }}-redis
  namespace: {{ .Release.Namespace }}
  # The volume has the bill.
  annotations: { helm.sh/resource-policy: keep }
spec:
  accessModes: [ReadWriteOnce]
  resources: { requests: { storage: {{ .Values.redis.persistence.size }} } }
  {{- with .Values.redis.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}
