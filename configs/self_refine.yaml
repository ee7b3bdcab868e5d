# Feedback and rewriting until the model's verdict is "correct". The gold plays no part.
output: runs/self_refine
strategy:
  name: self_refine
  rounds: 2
problems:
  path: builtin:arithmetic # or your own file: problems.path=gsm8k/test.jsonl
  limit: 8
generator:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  max_tokens: 320
