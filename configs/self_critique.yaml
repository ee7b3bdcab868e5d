# Answer, critique, rewrite. The critiques are stored as auxiliary rows.
output: runs/self_critique
strategy:
  name: self_critique
  n: 1 # drafts
  critiques: 2 # of each draft, each with its own rewrite
problems:
  path: builtin:arithmetic # or your own file: problems.path=gsm8k/test.jsonl
  limit: 8
generator:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  max_tokens: 320
