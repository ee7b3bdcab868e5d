# Sample each problem only until it has what a dataset needs: here one right and one wrong solution,
# for a preference pair. Then: rollout export runs/quota --format preference --to data/pairs
output: runs/quota
strategy:
  name: quota
  right: 1
  wrong: 1
  n: 16 # the most for one problem
problems:
  path: builtin:arithmetic # or your own file: problems.path=gsm8k/test.jsonl
  limit: 8
generator:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  max_tokens: 320
