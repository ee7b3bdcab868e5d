# A majority vote over up to 40 samples that stops as soon as the answer is settled.
#
#   rollout run configs/adaptive.yaml problems.path=problems.jsonl output=runs/adaptive
#
# docs/strategies.md gives the rules.

strategy:
  name: adaptive
  n: 40
  # `beta` is the published rule, which spends more and stays closer to the full vote.
  rule: default

generator:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  temperature: 0.7
  max_tokens: 512
