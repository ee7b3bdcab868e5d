# Who may reach Rollout's pods, and as whom they run. Apply it before cluster.yaml or job.yaml.
apiVersion: v1
kind: Namespace
metadata: {name: rollout}
---
# Bind it to the rollout-head role. KubeRay adds the rights that its autoscaler needs.
apiVersion: v1
kind: ServiceAccount
metadata: {name: rollout-head, namespace: rollout}
---
# Bind it to the rollout-worker role, if models load from the bucket.
apiVersion: v1
kind: ServiceAccount
metadata: {name: rollout-worker, namespace: rollout}
---
# Ray's token travels unencrypted, so nothing else gets in. `kubectl port-forward` still works.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: rollout, namespace: rollout}
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {}}]
    # KubeRay's operator asks the dashboard how a RayJob is doing.
    - from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ray-system}}}]
      ports: [{port: 8265}]
    # Prometheus.
    - from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
      ports: [{port: 8080}]
