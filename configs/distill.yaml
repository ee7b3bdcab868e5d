# Distillation: a teacher's reply to each prompt or chat, sent as written. Nothing judges it.
# Then: rollout export runs/distill --format sft --keep topic --to data/distill
output: runs/distill
problems:
  path: open_prompts.jsonl # or your own file: problems.path=prompts.jsonl
strategy:
  name: best_of_n
  n: 1
generator:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  max_tokens: 1024 # A reply that is cut off is not exported.
grader:
  name: none
