# One run on a cluster of its own, like cluster.yaml's, which is deleted afterwards.
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: reasoning-32b, namespace: rollout}
spec:
  jobId: rollout
  # KubeRay retries every job that fails, whatever its exit status, but none that was stopped. So
  # the job asks Rollout for status 78 where no retry can succeed, and stops itself on that alone.
  entrypoint: >-
    sh -c 'ROLLOUT_FINAL_STATUS=78 "$@"; status=$?;
    case $status in 78) ray job stop rollout;; esac; exit $status' sh
    rollout run /opt/rollout/configs/reasoning_32b.yaml
    problems.path=s3://my-bucket/problems/train.jsonl output=s3://my-bucket/runs/reasoning-32b
    budget.gpu_hours=1000
  # A retry makes a new cluster. The output is the same, so the run resumes, even if the head died.
  backoffLimit: 3
  # KubeRay does not retry a job that passes its deadline.
  activeDeadlineSeconds: 259200
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  # This pod follows the log. Were it evicted too often, KubeRay would fail the attempt.
  submitterPodTemplate:
    metadata:
      annotations: {karpenter.sh/do-not-disrupt: "true"}
    spec:
      nodeSelector: {karpenter.sh/capacity-type: on-demand}
      restartPolicy: Never
      containers:
        # Its disk request keeps it off a node that is too small for the image.
        - name: submitter
          image: &image 111122223333.dkr.ecr.us-west-2.amazonaws.com/rollout:0.1.0
          resources:
            requests: {cpu: 500m, memory: 1Gi, ephemeral-storage: 30Gi}
  rayClusterSpec:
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
              image: *image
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
