# Beam search that ranks a step by its score after k more greedy steps. It costs up to k + 1 times as much.
output: runs/lookahead
strategy:
  name: lookahead
  n: 4
  width: 2
  k: 1
  depth: 12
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
