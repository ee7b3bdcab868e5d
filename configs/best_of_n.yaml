# Independent samples and a majority vote. Add verifier.model=... for a weighted vote.
output: runs/best_of_n
strategy:
  name: best_of_n
  n: 8
problems:
  path: builtin:arithmetic # or your own file: problems.path=gsm8k/test.jsonl
  limit: 8
generator:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  max_tokens: 320
