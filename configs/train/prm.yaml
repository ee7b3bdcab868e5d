# A 7B process reward model, with LoRA on 8 GPUs: rollout train train/prm data=EXPORT output=FOLDER
# The data is a stepwise export. For PRM800K's files, add labels=hard.
model: Qwen/Qwen2.5-Math-7B-Instruct
labels: soft
training:
  workers: 8
  batch_size: 128
  lora_rank: 64
