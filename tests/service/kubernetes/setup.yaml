# What the cluster has before the chart is installed.
apiVersion: v1
kind: List
items:
  - { apiVersion: v1, kind: Namespace, metadata: { name: weir, labels: { pod-security.kubernetes.io/enforce: restricted } } }
  - { apiVersion: v1, kind: Namespace, metadata: { name: ingress } }
  - { apiVersion: v1, kind: Namespace, metadata: { name: search } }
  - { apiVersion: v1, kind: Namespace, metadata: { name: shop } }
  - { apiVersion: v1, kind: ServiceAccount, metadata: { name: default, namespace: ingress } }
  - { apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: { name: edge }, value: 1000 }
  - apiVersion: v1
    kind: PersistentVolume
    metadata: { name: only }
    spec:
      accessModes: [ReadWriteOnce]
      capacity: { storage: 4Gi }
      local: { path: /var/lib/volume }
      nodeAffinity:
        required:
          nodeSelectorTerms: [{ matchExpressions: [{ key: kubernetes.io/hostname, operator: In, values: [node1] }] }]
