# A majority vote over up to 40 samples that stops as soon as the answer is settled.
#
#   rollout run configs/adaptive.yaml problems.path=problems.jsonl output=runs/adaptive
#
# docs/spending-less.md gives the rules and what they save.

strategy:
  name: adaptive
  n: 40
  # `beta` is the published rule, which spends more and stays closer to the full vote.
  rule: default

generator:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  temperature: 0.7
  max_tokens: 512
