# Chains of attempts, each of which sees the four before it. The vote is over every attempt.
output: runs/revision
strategy:
  name: revision
  chains: 2 # parallel
  length: 3 # sequential
problems:
  path: builtin:arithmetic # or your own file: problems.path=gsm8k/test.jsonl
  limit: 8
generator:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  max_tokens: 320
