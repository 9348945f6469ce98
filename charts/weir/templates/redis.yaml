{{- if include "weir.hasRedis" . }}
{{- $password := include "weir.redisPassword" . }}
apiVersion: v1
kind: Secret
metadata:
  {{ include "weir.metadata" (list . "-redis" (include "weir.redisLabels" . | fromYaml)) }}
data:
  REDIS_URL: {{ printf "redis://:%s@%s-redis:6379" $password (include "weir.name" .) | b64enc }}
  # Under this name, redis-cli in the pod logs in by itself.
  REDISCLI_AUTH: {{ b64enc $password }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{ include "weir.metadata" (list . "-redis" (include "weir.redisLabels" . | fromYaml)) }}
spec:
  selector:
    matchLabels: {{ include "weir.redisLabels" . }}
  # Two at once would each hold half of the counts.
  strategy: { type: Recreate }
  template:
    metadata:
      labels: {{ include "weir.texts" (merge (include "weir.redisLabels" . | fromYaml) .Values.commonLabels) }}
      annotations: { checksum/password: {{ sha256sum $password | quote }} }
    spec:
      automountServiceAccountToken: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ include "weir.texts" .Values.redis.nodeSelector }}
      tolerations: {{ toJson .Values.redis.tolerations }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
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
                 --appendonly, "yes", --dir, /data, --requirepass, "$(REDISCLI_AUTH)"]
          env:
            - name: REDISCLI_AUTH
              valueFrom: { secretKeyRef: { name: {{ include "weir.name" . }}-redis, key: REDISCLI_AUTH } }
          volumeMounts: [{ name: data, mountPath: /data }]
          ports: [{ name: redis, containerPort: 6379 }]
          readinessProbe: { tcpSocket: { port: redis }, periodSeconds: 2 }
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
  {{ include "weir.metadata" (list . "-redis" (include "weir.redisLabels" . | fromYaml)) }}
spec:
  selector: {{ include "weir.redisLabels" . }}
  ports: [{ name: redis, port: 6379 }]
{{- if .Values.redis.persistence.enabled }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{ include "weir.metadata" (list . "-redis" (include "weir.redisLabels" . | fromYaml)) }}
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
