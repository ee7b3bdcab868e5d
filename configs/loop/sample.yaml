# Samples for the verifier to learn from. Worked examples keep this small model's solutions short.
strategy:
  name: best_of_n
  n: 2
problems:
  path: builtin:arithmetic
  limit: 1500
generator:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  chat: false
  stop: ["\n\n"]
  max_tokens: 120
prompts:
  solve: solve.txt
steps:
  separator: "\n"
