# Tree of Thoughts on the Game of 24, with the paper's search settings. It takes a capable
# model to solve any: set generator.model, or generator.engine=openai.
output: runs/game24
problems:
  path: game24/puzzles.jsonl
grader:
  name: game24
strategy:
  name: tree_of_thoughts
  order: breadth
  expand: propose
  evaluate: value
  n: 8 # proposals read from each list
  keep: 5
  depth: 4 # three operations, and then the whole expression
  judgements: 3
generator:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  max_tokens: 256
prompts:
  propose: game24/propose.txt
  value: game24/value.txt
  check: game24/check.txt
  finish: game24/finish.txt
