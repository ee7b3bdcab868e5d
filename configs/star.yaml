# One round of STaR's data: a greedy try, and a hinted one if it fails. self_train/ has the loop.
output: runs/star
strategy:
  name: star
problems:
  path: builtin:arithmetic # or your own file: problems.path=gsm8k/train.jsonl
  limit: 8
generator:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  temperature: 0
  max_tokens: 320
