# One round of RISE's data: after a wrong attempt, a better one. self_train/ has the loop.
output: runs/rise
strategy:
  name: rise
  turns: 2
  best_of: 4 # of the model's own tries; with teacher.model, one try of that model is usual
problems:
  path: builtin:arithmetic # or your own file: problems.path=gsm8k/train.jsonl
  limit: 8
generator:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  max_tokens: 320
