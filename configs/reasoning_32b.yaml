# Eight long solutions for each problem, from a 32B reasoning model on 32 GPUs of 80 GB.
#
#   rollout submit run reasoning_32b \
#       problems.path=s3://my-bucket/problems/train.jsonl output=s3://my-bucket/runs/reasoning-32b
#
# Start with problems.limit=200, and let `rollout plan` project the cost (docs/cluster.md).
# With strategy.name=shepherd it labels the thinking, for up to 121 times the requests.
# The sizes below are worked out from the model's shape. They have not been measured on GPUs.

strategy:
  name: best_of_n
  n: 8

generator:
  model: Qwen/Qwen3-32B
  engine: vllm

  # The model's makers advise these for thinking mode.
  temperature: 0.6
  top_p: 0.95
  top_k: 20

  # Thinking and answer together. The context leaves 4,864 tokens for the prompt.
  max_tokens: 32000
  context_length: 36864

  # The weights take 65 GB, and a token takes 256 KiB of KV cache. Four GPUs leave room for about
  # 800,000 tokens: 25 solutions of full length. Two replicas of two GPUs would hold a third less.
  # Admission follows the room that each replica reports, so no request count needs tuning.
  tensor_parallel: 4

  # 8 replicas of 4 GPUs. As the run tails off, idle ones go, and their nodes with them.
  min_replicas: 1
  max_replicas: 8
  idle_seconds: 120

  # Also the wait for the first spot node, which must boot and pull the image.
  start_seconds: 3600

# Stops the run, so that it can resume, once all attempts together have spent this much.
# budget:
#   gpu_hours: 1000
