# A Ray cluster on AWS: an on-demand head, and up to 32 spot GPUs that scale from zero.
# Put in your account's id for 111122223333, and your region. docs/cluster.md has the steps.
cluster_name: rollout
max_workers: 4
upscaling_speed: 4
idle_timeout_minutes: 2

# `ray up` sends your ~/.ray/auth_token to the nodes.
auth_mode: token

# Ray's security group admits only SSH and the cluster's own nodes.
provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: 111122223333.dkr.ecr.us-west-2.amazonaws.com/rollout:0.1.0
  container_name: rollout
  pull_before_run: true
  run_options: ["--ulimit nofile=65536:65536"]

head_node_type: head
available_node_types:
  # The driver, the scheduler and the graders run here.
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m7i.2xlarge
      # A Deep Learning Base AMI (Ubuntu) of your region. The image needs NVIDIA driver 580.
      ImageId: &ami ami-0123456789abcdef0
      # With none named, Ray would make a role with full access to S3 and EC2.
      IamInstanceProfile: {Name: rollout-head}
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {GPU: 8}
    node_config:
      InstanceType: p5.48xlarge
      ImageId: *ami
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: rollout-worker}
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          # A 32B model is 65 GB. At gp3's default of 125 MB/s, the GPUs would wait nine minutes.
          Ebs: {VolumeSize: 500, VolumeType: gp3, Throughput: 1000, Iops: 4000, Encrypted: true}

# For a gated model, give every node the hub's token:
# file_mounts: {~/.cache/huggingface/token: ~/.cache/huggingface/token}

initialization_commands:
  - >-
    aws ecr get-login-password --region us-west-2 |
    docker login --username AWS --password-stdin 111122223333.dkr.ecr.us-west-2.amazonaws.com

# The image has everything. Left out, these would install a nightly Ray.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# The dashboard listens on the head's loopback; `ray dashboard` tunnels to it.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --metrics-export-port=8080
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --metrics-export-port=8080
  # Ray does not listen for EC2's two-minute notice. This passes it on, and the replicas move.
  - >-
    setsid --fork python3 -m rollout_actors.cluster.spot 169.254.169.254 $RAY_HEAD_IP:6379
    </dev/null >/tmp/rollout-spot.log 2>&1
