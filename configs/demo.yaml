# `make demo`: eight samples of each of ten word problems, from a small model on your CPU.
output: runs/demo
problems:
  path: builtin:arithmetic
  limit: 10
  max_operations: 2
strategy:
  name: best_of_n
  n: 8
generator:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  chat: false
  stop: ["\n\n"]
  max_tokens: 80
prompts:
  solve: loop/solve.txt # worked examples keep this model's solutions short
