# A standing cluster for `rollout submit`: an on-demand head, and up to 32 spot GPUs that scale
# from zero. It needs KubeRay 1.6 or later, access.yaml, and nodes with disks like nodes.yaml's.
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: rollout, namespace: rollout}
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token, secretName: rollout-token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 60}
  # The driver, the scheduler and the graders run here.
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {num-cpus: "0"}
    template:
      metadata:
        annotations: {karpenter.sh/do-not-disrupt: "true"}
      spec:
        serviceAccountName: rollout-head
        nodeSelector: {karpenter.sh/capacity-type: on-demand}
        restartPolicy: Never
        containers:
          - name: ray-head
            image: &image 111122223333.dkr.ecr.us-west-2.amazonaws.com/rollout:0.1.0
            envFrom: &secrets [{secretRef: {name: rollout-env, optional: true}}]
            resources:
              requests: {cpu: "6", memory: 24Gi, ephemeral-storage: 50Gi}
              limits: {memory: 24Gi}
  workerGroupSpecs:
    # A pod holds one replica of configs/reasoning_32b.yaml, so its GPUs go when that replica does.
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        # No do-not-disrupt: Karpenter must evict it at a spot notice, so that Ray drains it.
        spec:
          serviceAccountName: rollout-worker
          automountServiceAccountToken: false
          nodeSelector:
            karpenter.sh/capacity-type: spot
            node.kubernetes.io/instance-type: p5.48xlarge
          tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
          restartPolicy: Never
          containers:
            - name: ray-worker
              image: *image
              envFrom: *secrets
              resources:
                requests: {cpu: "32", memory: 256Gi, ephemeral-storage: 150Gi, nvidia.com/gpu: "4"}
                limits: {memory: 256Gi, nvidia.com/gpu: "4"}
