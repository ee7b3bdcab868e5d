# Math-Shepherd step labels: each step is worth the share of its rollouts that reach the gold.
output: runs/shepherd
strategy:
  name: shepherd
  n: 2 # solutions to label
  rollouts: 4 # from each step
  labels: soft # hard stops at a step's first success
  search: all # binary and omega measure only some steps, and infer the others
problems:
  path: builtin:arithmetic # or your own file: problems.path=gsm8k/test.jsonl
  limit: 8
generator:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  max_tokens: 320
steps:
  separator: "\n" # this model writes a step on each line; larger ones leave a blank line
  max_count: 4 # join neighbours beyond this, since each step costs rollouts (default 16)
