# Karpenter's nodes for cluster.yaml and job.yaml. Its default disk of 20 GiB fits none of their
# pods. Put in your EKS cluster's name for my-cluster. Spot notices arrive only if Karpenter has
# its settings.interruptionQueue.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: rollout-head}
spec:
  role: KarpenterNodeRole-my-cluster
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: [{tags: {karpenter.sh/discovery: my-cluster}}]
  securityGroupSelectorTerms: [{tags: {karpenter.sh/discovery: my-cluster}}]
  blockDeviceMappings:
    - deviceName: /dev/xvda
      ebs: {volumeSize: 200Gi, volumeType: gp3, encrypted: true}
---
# For the head and the submitter.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: rollout-head}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: rollout-head}
      # By default a node is drained after 30 days, whatever runs on it.
      expireAfter: Never
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: node.kubernetes.io/instance-type, operator: In, values: [m7i.2xlarge]}
  limits: {cpu: "64"}
  disruption: {consolidationPolicy: WhenEmpty, consolidateAfter: 5m}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: rollout-gpu}
spec:
  role: KarpenterNodeRole-my-cluster
  # Karpenter takes the NVIDIA variant for a GPU instance. The image needs driver 580 or later.
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: [{tags: {karpenter.sh/discovery: my-cluster}}]
  securityGroupSelectorTerms: [{tags: {karpenter.sh/discovery: my-cluster}}]
  blockDeviceMappings:
    # The image, and two pods with a model each. At gp3's default of 125 MB/s, the GPUs would wait
    # nine minutes for a 32B model.
    - deviceName: /dev/xvda
      ebs: {volumeSize: 500Gi, volumeType: gp3, throughput: 1000, iops: 4000, encrypted: true}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: rollout-gpu}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: rollout-gpu}
      expireAfter: Never
      taints: [{key: nvidia.com/gpu, effect: NoSchedule}]
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [spot]}
        - {key: node.kubernetes.io/instance-type, operator: In, values: [p5.48xlarge]}
  limits: {nvidia.com/gpu: "32"}
  disruption:
    consolidationPolicy: WhenEmpty
    consolidateAfter: 1m
    # A new AMI is no reason to evict a model.
    budgets: [{nodes: "0", reasons: [Drifted]}, {nodes: 100%}]
