# `make demo`: best-of-N with a small model as both generator and judge. It runs on a laptop's CPU.
output: runs/demo
problems:
  path: builtin:arithmetic
  limit: 8
strategy:
  name: best_of_n
  n: 8
generator:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  max_tokens: 200
verifier:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  format: judge
