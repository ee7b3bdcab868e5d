# A majority vote over up to 40 samples that stops as soon as the answer is settled.
# docs/strategies.md gives the rules.

output: runs/adaptive
strategy:
  name: adaptive
  n: 40
  # `beta` is the published rule, which spends more and stays closer to the full vote.
  rule: default

problems:
  path: builtin:arithmetic # or your own file: problems.path=gsm8k/test.jsonl
  limit: 8
generator:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  temperature: 0.7
  max_tokens: 512
