# The model judges its own attempts, and sampling stops when it expects to do no better.
# Manvi et al. (2024) fine-tune the model for this question. One that is only prompted may judge
# poorly, so check the verifier's AUC and calibration in `rollout report` on a pilot.

output: runs/adaptive_judge
strategy:
  name: adaptive
  rule: score
  n: 16
  threshold: 0.9
  # Start four at a time, judge them after 64 tokens, and finish the better two.
  wave: 4
  prune_tokens: 64
  prune_share: 0.5

problems:
  path: builtin:arithmetic # or your own file: problems.path=gsm8k/test.jsonl
  limit: 8
generator:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  max_tokens: 512

verifier:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  format: judge
  prompt: adaptive_judge.txt
