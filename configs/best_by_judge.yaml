# Several replies to each prompt or chat, scored by a judge. Use a stronger judge for real data.
# The best:  rollout export runs/best_by_judge --format sft --keep topic score --to data/best
# Pairs:     rollout export runs/best_by_judge --format preference --margin 0.1 --to data/pairs
output: runs/best_by_judge
problems:
  path: open_prompts.jsonl # or your own file: problems.path=prompts.jsonl
strategy:
  name: best_of_n
  n: 4
  select: best
generator:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  temperature: 1.0
  max_tokens: 1024
verifier:
  model: HuggingFaceTB/SmolLM2-360M-Instruct # Behind an endpoint, add engine: openai and base_url.
  format: judge
  rubric: The reply does what the user last asked, is true, and says no more than is needed.
grader:
  name: none
