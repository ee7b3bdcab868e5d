# Tree of Thoughts with sampled steps, which the model votes on. game24.yaml proposes and values them.
output: runs/tree_of_thoughts
strategy:
  name: tree_of_thoughts
  order: breadth
  expand: sample
  evaluate: vote
  n: 3 # children of each state
  keep: 1
  depth: 3
  judgements: 2
problems:
  path: builtin:arithmetic # or your own file: problems.path=gsm8k/test.jsonl
  limit: 8
generator:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  max_tokens: 320
steps:
  separator: "\n" # this model writes a step on each line; larger ones leave a blank line
