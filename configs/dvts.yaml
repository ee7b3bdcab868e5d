# Diverse verifier tree search: n / width subtrees that never compete, each keeping its best step.
output: runs/dvts
strategy:
  name: dvts
  n: 4
  width: 2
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
