# Step-level beam search: each round samples n steps, and the best n / width go on.
output: runs/beam
strategy:
  name: beam
  n: 8
  width: 4
  depth: 12 # the last round runs to the end of the solution
problems:
  path: builtin:arithmetic # or your own file: problems.path=gsm8k/test.jsonl
  limit: 8
generator:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  max_tokens: 320
verifier:
  model: HuggingFaceTB/SmolLM2-360M-Instruct # a trained PRM, such as Qwen/Qwen2.5-Math-PRM-7B, is far better
  level: step
steps:
  separator: "\n" # this model writes a step on each line; larger ones leave a blank line
