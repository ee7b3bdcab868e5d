# Python programs, judged by their tests in a sandbox. It needs bubblewrap. Afterwards:
#   rollout export runs/code --format sft --to data/code          (the programs that pass)
#   rollout export runs/code --format preference --to data/pairs  (each beside one that fails)
# To show the model its failing test: strategy.name=revision strategy.feedback=true
output: runs/code
problems:
  path: code/problems.jsonl # or HumanEval, MBPP, APPS, TACO or CodeContests, as published
grader:
  name: code
  program_seconds: 6 # for each run of a program
generator:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  max_tokens: 512
